// Reading a backlog through SQL decoding, and switching between that and the walsender.
#include <csignal>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::catch_up_test {
namespace {

using ::testing::AllOf;
using ::testing::Not;

constexpr const char* kShortLag = "--catch-up-lag=256kB";
constexpr const char* kUp = "catching up through SQL decoding";
constexpr const char* kDown = "back to the walsender";
constexpr const char* kRefused = "not using SQL decoding";

std::string SmallTransactions(int count) {
  return absl::StrFormat(R"(DO $$ BEGIN FOR i IN 1..%d LOOP
      INSERT INTO ledger VALUES (i, repeat('x', 100)); COMMIT; END LOOP; END $$;)",
                         count);
}

// The ledger has no key, so a repeated transaction shows as an extra row.
class CatchUpTest : public ReplicationTest {
 protected:
  CatchUpTest() {
    Attach("CREATE TABLE ledger (n int, pad text); ALTER TABLE ledger REPLICA IDENTITY FULL");
    source.Sql(SmallTransactions(20'000));
  }

  void SetOnSource(const std::string& setting) {
    source.Sql("ALTER DATABASE " + source.name() + " SET " + setting);
  }
  Lsn Confirmed() {
    return Must(Lsn::Parse(source.Sql(
        "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = 'pgbarge'")));
  }
  Lsn Stored() { return Must(Lsn::Parse(target.Sql("SELECT lsn FROM pgbarge.progress"))); }
  void WaitUntilTheCursorIsGone() {
    source.WaitForRow("SELECT FROM pg_replication_slots HAVING count(*) = 1");
  }
};

TEST_F(CatchUpTest, StopsExactlyAtTheEndAndConfirmsIt) {
  const Lsn end = source.WalPosition();
  source.Sql(SmallTransactions(5000));
  EXPECT_THAT(CatchUp({kShortLag, "--endpos=" + end.ToString()}),
              AllOf(Names(kUp), Not(Names(kDown)), Not(Names(kRefused))));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM ledger"), "20000");
  WaitUntilTheCursorIsGone();
  EXPECT_EQ(Confirmed(), Stored());
  CatchUp();
  ExpectEqual();
}

TEST_F(CatchUpTest, FlagKeepsToTheWalSender) {
  EXPECT_THAT(CatchUp({kShortLag, "--catch-up=false"}), Not(Names("SQL decoding")));
  ExpectEqual();
  EXPECT_THAT(CatchUp({"--catch-up-lag=16"}, 2), Names("--catch-up-lag", "64kB"));
}

TEST_F(CatchUpTest, SwitchesToTheWalsenderNearTheCurrentLsnUnderWrites) {
  const auto program = Start({kShortLag});
  {
    const std::jthread writer([session = source.Connect()](const std::stop_token& stop) mutable {
      while (!stop.stop_requested() && session.Run("INSERT INTO ledger VALUES (0)").ok()) {
      }
    });
    program->WaitForOutput(kDown);
  }
  WaitUntilApplied(*program);
  ExpectEqual();
  WaitUntilTheCursorIsGone();
}

TEST_F(CatchUpTest, LargeTransactionGoesBackToTheWalSender) {
  source.Sql("INSERT INTO ledger SELECT g, repeat('x', 100) FROM generate_series(1, 150000) g");
  EXPECT_THAT(CatchUp({kShortLag}), Names(kUp, kDown, "while it arrives"));
  ExpectEqual();
}

// Nothing of it arrives, but every range would have the source decode and spill it again.
TEST_F(CatchUpTest, LargeUnpublishedTransactionIsReadAgainOnlyOnce) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "its statistics come late";
  source.Sql(R"(CREATE TABLE unpublished (pad text);
                ALTER TABLE unpublished ALTER pad SET STORAGE PLAIN)");
  pg::Connection open = source.Connect();
  Must(open.Run(
      "BEGIN; INSERT INTO unpublished SELECT repeat('x', 1000) FROM generate_series(1, 60000)"));
  source.Sql(SmallTransactions(20'000));
  // Enough WAL follows that it would otherwise be worth another try.
  source.Sql(
      "SELECT pg_logical_emit_message(false, '', repeat('x', 1000000)) FROM generate_series(1, "
      "200)");
  const std::string output = CatchUp({"--catch-up-lag=1MB"});
  EXPECT_THAT(output, Names(kUp, kDown));
  EXPECT_EQ(output.find(kUp), output.rfind(kUp)) << output;
  EXPECT_EQ(target.Sql("SELECT count(*) FROM ledger"), "40000");
}

TEST_F(CatchUpTest, ValuesFarLargerThanTheirWalGoBackToTheWalSender) {
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..400 LOOP
      INSERT INTO ledger VALUES (i, repeat('x', 100000)); COMMIT; END LOOP; END $$;)");
  source.Sql(SmallTransactions(20'000));
  EXPECT_THAT(CatchUp({kShortLag}), Names(kUp, "far larger than their WAL", kDown));
  ExpectEqual();
}

// Each range starts afresh, so the source spills the savepoint's rows, and later streams them
// without announcing their rollback.
TEST_F(CatchUpTest, TransactionAcrossRangesComesOnceWithoutWhatItRolledBack) {
  pg::Connection open = source.Connect();
  Must(
      open.Run("BEGIN; INSERT INTO ledger VALUES (-1); SAVEPOINT s;"
               "INSERT INTO ledger SELECT -2, 'undone' FROM generate_series(1, 9000)"));
  source.Sql(SmallTransactions(20'000));
  Must(
      open.Run("INSERT INTO ledger VALUES (-2, 'undone'); ROLLBACK TO s;"
               "INSERT INTO ledger VALUES (-3); COMMIT"));
  EXPECT_THAT(CatchUp({"--catch-up-lag=1MB"}), Names(kUp));
  ExpectEqual();
}

TEST_F(CatchUpTest, FullTemporarySpaceOnTheSourceSwitchesToTheWalsender) {
  SetOnSource("work_mem = '64kB'");
  SetOnSource("temp_file_limit = '512kB'");
  EXPECT_THAT(CatchUp({"--catch-up-lag=1MB"}), Names(kUp, kRefused, "temp_file_limit", kDown));
  ExpectEqual();
}

TEST_F(CatchUpTest, LastFreeSlotIsLeftAlone) {
  source.Sql(R"(SELECT pg_create_physical_replication_slot('taken' || g, false, true)
                FROM generate_series(3, current_setting('max_replication_slots')::int) g)");
  EXPECT_THAT(CatchUp({kShortLag}), AllOf(Names("max_replication_slots"), Not(Names(kUp))));
  ExpectEqual();
  source.Sql(
      "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE temporary");
}

TEST_F(CatchUpTest, NeedsOnlyTheReplicationPrivilege) {
  source.Sql("CREATE ROLE reader LOGIN REPLICATION PASSWORD 'reading'");
  const std::string as_reader =
      absl::StrFormat("--source=host=127.0.0.1 port=%d dbname=%s user=reader password=reading",
                      SourceCluster().port(), source.name());
  EXPECT_THAT(CatchUp({kShortLag, as_reader}), AllOf(Names(kUp), Not(Names(kRefused))));
  ExpectEqual();
}

TEST_F(CatchUpTest, NeverOvertakesASynchronizedStandby) {
  if (source.Connect().server_version() < 170000) GTEST_SKIP() << "failover needs PostgreSQL 17";
  source.Sql(R"(SELECT pg_create_physical_replication_slot('standby', true);
                ALTER SYSTEM SET synchronized_standby_slots = 'standby'; SELECT pg_reload_conf())");
  Must(Must(pg::Connection::Open({.connection_string = source.Uri(), .replication = true}))
           .Run("ALTER_REPLICATION_SLOT pgbarge (FAILOVER)"));
  const auto program = Start({kShortLag});
  // The standby is away, at which the walsender warns.
  source.WaitForRow("SELECT FROM pg_stat_activity WHERE wait_event = 'WaitForStandbyConfirmation'");
  EXPECT_EQ(target.Sql("SELECT count(*) FROM ledger"), "0");
  WaitUntil("all that the standby has is applied", [&] {
    source.Sql("SELECT pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())");
    return target.Sql("SELECT count(*) FROM ledger") == "20000";
  });
  EXPECT_THAT(program->Output(), AllOf(Names("synchronized_standby_slots"), Not(Names(kUp))));
  source.Sql(R"(ALTER SYSTEM RESET synchronized_standby_slots; SELECT pg_reload_conf();
                SELECT pg_drop_replication_slot('standby'))");
}

TEST_F(CatchUpTest, BlockedTargetHoldsNeitherASnapshotNorAShutdownOnTheSource) {
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  const auto program = Start({kShortLag, "--memory-limit=1MB"});
  program->WaitForOutput(kUp);
  // While it waits, it keeps the slot from counting as idle.
  source.WaitForRow(R"(
      SELECT FROM pg_stat_activity a JOIN pg_replication_slots s ON pid = active_pid
      WHERE temporary AND state = 'idle' AND query ~ 'slot_advance' AND backend_xmin IS NULL
        AND query_start > backend_start + '4 s')");
  EXPECT_LE(Confirmed(), Stored());
  source.Restart(sandbox::Cluster::StopMode::kFast);
  Must(locker.Run("COMMIT"));
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(CatchUpTest, SlotThatAnotherAdvancesMeanwhileIsRefused) {
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  const auto program = Start({kShortLag, "--memory-limit=1MB"});
  program->WaitForOutput(kUp);
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE NOT active");
  source.Sql("SELECT pg_replication_slot_advance('pgbarge', pg_current_wal_flush_lsn())");
  program->WaitForOutput(kRefused);
  Must(locker.Run("COMMIT"));
  EXPECT_THAT(program->Wait(1), Names("changes in between are gone"));
}

TEST_F(CatchUpTest, KilledAgainAndAgain) {
  source.Sql(SmallTransactions(60'000));
  std::mt19937_64 random = SeededRandom();
  for (int round = 0; round < 3; ++round) {
    const auto program = Start({kShortLag, "--memory-limit=1MB"});
    target.WaitForRow(absl::StrFormat("SELECT FROM ledger HAVING count(*) > %d",
                                      round * 10'000 + static_cast<int>(random() % 10'000)));
    program->Signal(SIGKILL, 128 + SIGKILL);
    WaitUntilTheCursorIsGone();
    EXPECT_LE(Confirmed(), Stored());
  }
  CatchUp({kShortLag});
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::catch_up_test
