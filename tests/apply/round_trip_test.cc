// Round trips grow with batches and tables, and never with rows or source transactions.
#include <csignal>

#include "absl/strings/str_format.h"
#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"
#include "tests/support/delay_proxy.h"

namespace pgbarge::test::round_trip_test {
namespace {

constexpr int kTransactions = 6000;
constexpr int kTables = 4;

struct Workload {
  const char* name;
  const char* on_target;
  const char* transaction;  // Of `i`.
  const char* policy = "stop";
};

class RoundTripTest : public ReplicationTest, public ::testing::WithParamInterface<Workload> {};

TEST_P(RoundTripTest, GrowOnlyWithBatchesAndTables) {
  Attach(R"(CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL);
            CREATE TABLE c (id int PRIMARY KEY, tag int UNIQUE, list int[]);
            CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL;
            INSERT INTO b SELECT generate_series(1, 6000), 0;
            INSERT INTO c VALUES (1, 1), (2, 2))");
  target.Sql(GetParam().on_target);
  source.Sql(absl::StrFormat("DO $$ BEGIN FOR i IN 1..%d LOOP %s; COMMIT; END LOOP; END $$",
                             kTransactions, GetParam().transaction));

  const Proxy to_source(source);
  const Proxy to_target(target);
  EXPECT_THAT(CatchUp({"--source=" + to_source.Uri(), "--target=" + to_target.Uri(),
                       absl::StrCat("--on-conflict=", GetParam().policy)}),
              Names(absl::StrCat(kTransactions, " transactions")));
  EXPECT_EQ(target.Digest(), source.Digest());

  constexpr int kToStart = 60;
  constexpr int kForEachBatch = 10 + kTables;
  std::cout << to_source.round_trips() << " to the source, " << to_target.round_trips()
            << " to the target, " << to_target.commits() << " batches\n";
  EXPECT_GT(to_target.commits(), 0);
  EXPECT_LT(to_target.commits(), kTransactions / 20);
  EXPECT_LT(to_target.round_trips(), kToStart + kForEachBatch * to_target.commits());
  EXPECT_LT(to_source.round_trips(), 2 * kToStart);
}

INSTANTIATE_TEST_SUITE_P(
    , RoundTripTest,
    ::testing::Values(Workload{"Interleaved", "",
                               "INSERT INTO a VALUES (i); UPDATE b SET n = 1 WHERE id = i; "
                               "UPDATE c SET list = ARRAY[i]; INSERT INTO bag VALUES (i); "
                               "DELETE FROM b WHERE id = i - 9"},
                      Workload{"KeyChangesBetweenInserts", "",
                               "INSERT INTO a SELECT i * 20 + g FROM generate_series(1, 20) g; "
                               "UPDATE a SET id = -id WHERE id = i * 20 + 1"},
                      Workload{"ReplicaTrigger", R"(
                     CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
                         AS 'BEGIN RETURN NULL; END';
                     CREATE TRIGGER f AFTER INSERT ON bag FOR EACH ROW EXECUTE FUNCTION f();
                     ALTER TABLE bag ENABLE REPLICA TRIGGER f)",
                               "INSERT INTO a SELECT i * 20 + g FROM generate_series(1, 20) g; "
                               "INSERT INTO bag VALUES (i)"},
                      Workload{"Truncates", "",
                               "INSERT INTO a VALUES (i); IF i % 20 = 0 THEN TRUNCATE bag; END IF"},
                      Workload{"EveryRowExists", "INSERT INTO a SELECT generate_series(1, 6000)",
                               "INSERT INTO a VALUES (i)", "skip"},
                      Workload{"EveryOtherRowExists",
                               "INSERT INTO c SELECT -g, g FROM generate_series(4, 6002, 2) g",
                               "INSERT INTO c VALUES (i + 2, i + 2)", "overwrite"},
                      Workload{"EveryRowIsMissing", "TRUNCATE b", "UPDATE b SET n = 1 WHERE id = i",
                               "overwrite"},
                      Workload{"EveryRowBreaksADeferrableKey",
                               "ALTER TABLE bag ADD UNIQUE (n) DEFERRABLE; INSERT INTO bag SELECT "
                               "generate_series(1, 6000)",
                               "INSERT INTO bag VALUES (i)", "skip"}),
    [](const auto& info) { return info.param.name; });

using IdleLinkTest = ReplicationTest;

TEST_F(IdleLinkTest, LoneTransactionCommitsWithoutAnyAnswerFromTheTarget) {
  Attach("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1), (2)");
  Proxy proxy(target);
  const auto program = Follow({"--target=" + proxy.Uri(), "--network-timeout=1h"});
  source.Sql("UPDATE t SET note = 'the table is planned'");
  WaitUntilApplied(*program);
  proxy.SetTrap({.text = "from here on", .when = Proxy::Trap::When::kUnanswered});
  source.Sql(R"(BEGIN; UPDATE t SET note = 'from here on' WHERE id = 1; DELETE FROM t WHERE id = 2;
                INSERT INTO t VALUES (3); COMMIT)");
  target.WaitForRow("SELECT FROM t WHERE id = 3");
  EXPECT_TRUE(proxy.HasSprung());
  ExpectEqual();
}

// A cancel request can hit any statement. These two decide whether a transaction is open.
TEST_F(IdleLinkTest, NothingThatWasSentAfterAFailedStatementCommits) {
  Attach("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL");
  Proxy proxy(target);
  for (const char* text : {"BEGIN", "COMMIT"}) {
    auto program = Follow({"--target=" + proxy.Uri()});
    source.Sql("INSERT INTO t VALUES (0)");
    WaitUntilApplied(*program);
    proxy.SetTrap({.text = text, .when = Proxy::Trap::When::kGarbled});
    source.Sql("INSERT INTO t VALUES (1), (2)");
    // A batch is replayed. If the trap meets a commit that is waited for, that is a stop instead.
    const std::string end = source.WalPosition().ToString();
    WaitUntil("the rows or the stop", [&] {
      return program->HasEnded() ||
             target.Sql("SELECT lsn >= '" + end + "' FROM pgbarge.progress") == "t";
    });
    EXPECT_TRUE(proxy.HasSprung()) << text;
    program.reset();
    CatchUp();
    ExpectEqual();
  }
}

class FarSourceTest : public ReplicationTest {
 protected:
  pg::Connection route_ = Must(pg::Connection::Open({.connection_string = source.Uri()}));
  std::unique_ptr<support::DelayProxy> delay_ =
      Must(support::DelayProxy::Start(route_.socket(), absl::Milliseconds(30)));
  Flags far_ = {absl::StrFormat("--source=%s?port=%d", source.Uri(), delay_->port()),
                "--catch-up-lag=64kB"};
};

TEST_F(FarSourceTest, BacklogIsReadWhileTheChecksStillRun) {
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  source.Sql("INSERT INTO t SELECT generate_series(1, 50000)");
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK pgbarge.baselines"));
  const auto program = Start(With(far_, {"--endpos=now"}));
  source.WaitForRow(R"(SELECT FROM pg_replication_slots copy, pg_replication_slots own
                       WHERE copy.temporary AND copy.confirmed_flush_lsn > own.confirmed_flush_lsn + 1000000)");
  EXPECT_EQ(target.Sql("SELECT count(*) FROM t"), "0");
  Must(locker.Run("COMMIT"));
  EXPECT_THAT(program->Wait(0), Names("applied 50000 changes"));
  ExpectEqual();
}

TEST_F(FarSourceTest, WhatWasReadEarlyIsDroppedIfTheChecksChangeTheStream) {
  Attach("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)");
  target.Sql("ALTER TABLE t ALTER at TYPE text");
  source.Sql("INSERT INTO t SELECT generate_series(1, 5000), NULL");
  EXPECT_THAT(CatchUp(far_), Names("as text", "applied 5000 changes"));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM t"), "5000");
}

}  // namespace
}  // namespace pgbarge::test::round_trip_test
