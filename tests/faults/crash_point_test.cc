// kill -9 just before and just after each durable step. A proxy holds the process at the point, so
// the program under test has no code for this.
#include <csignal>

#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::crash_point_test {
namespace {

using When = Proxy::Trap::When;
constexpr int kKilled = 128 + SIGKILL;

struct Point {
  const char* name;
  bool on_source;
  const char* text;
  int skip = 0;
};

using Moment = std::tuple<Point, When>;

std::string NameOf(const ::testing::TestParamInfo<Moment>& info) {
  return absl::StrCat(std::get<When>(info.param) == When::kBefore ? "Before" : "After",
                      std::get<Point>(info.param).name);
}

class PointTest : public ReplicationTest, public ::testing::WithParamInterface<Moment> {
 protected:
  PointTest() { Both("CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE bare (v int)"); }

  // Its session on that server lingers, as it would behind a dead link.
  void KillAtThePoint(const std::string& command, const Flags& flags) {
    const auto& [point, when] = GetParam();
    Proxy& proxy = point.on_source ? to_source_ : to_target_;
    proxy.SetTrap({.text = point.text,
                   .when = when,
                   .fault = point.on_source ? Proxy::Fault::kCutServer : Proxy::Fault::kBlackHole,
                   .skip = point.skip});
    Program program(
        With({command, "--source", to_source_.Uri(), "--target", to_target_.Uri()}, flags));
    WaitUntil("the point", [&] {
      program.ExpectRunning();
      return proxy.HasSprung();
    });
    program.Signal(SIGKILL, kKilled);
  }

  void ExpectDropLeavesNothing() {
    Command("drop");
    EXPECT_EQ(Traces(), "");
    EXPECT_EQ(source.Sql("SELECT relreplident FROM pg_class WHERE relname = 'bare'"), "d");
  }

  const Flags first_start_ = {kNoCopy, "--keyless=full"};

 private:
  Proxy to_source_{source};
  Proxy to_target_{target};
};

using SetUpPointTest = PointTest;

TEST_P(SetUpPointTest, IsResumed) {
  KillAtThePoint("replicate", first_start_);
  CatchUp(first_start_);
  source.Sql("INSERT INTO keyed VALUES (1); INSERT INTO bare VALUES (1); UPDATE bare SET v = 2");
  CatchUp();
  ExpectEqual();
  ExpectDropLeavesNothing();
}

TEST_P(SetUpPointTest, IsUndoneByDrop) {
  KillAtThePoint("replicate", first_start_);
  ExpectDropLeavesNothing();
}

INSTANTIATE_TEST_SUITE_P(
    , SetUpPointTest,
    ::testing::Combine(::testing::Values(Point{"Intent", false, "COMMIT"},
                                         Point{"FormerIdentity", false, "INTO pgbarge.identities"},
                                         Point{"FullIdentity", true, "COMMIT"},
                                         Point{"Publication", true, "COMMIT", 1},
                                         Point{"PublishedTables", true, "COMMIT", 2},
                                         Point{"Slot", true, "pg_create_logical_replication_slot"},
                                         Point{"FirstPosition", false, "COMMIT", 1}),
                       ::testing::Values(When::kBefore, When::kAfter)),
    NameOf);

using DropPointTest = PointTest;

TEST_P(DropPointTest, IsFinishedByAnotherDrop) {
  CatchUp(first_start_);
  KillAtThePoint("drop", {});
  ExpectDropLeavesNothing();
}

INSTANTIATE_TEST_SUITE_P(, DropPointTest,
                         ::testing::Combine(::testing::Values(Point{"Slot", true,
                                                                    "pg_drop_replication_slot"},
                                                              Point{"Publication", true, "COMMIT"},
                                                              Point{"Identity", true, "COMMIT", 1},
                                                              Point{"State", false, "COMMIT"}),
                                            ::testing::Values(When::kBefore, When::kAfter)),
                         NameOf);

class ApplyPointTest : public BankTest {
 protected:
  // Kills it at that message to the target, in the middle of a transaction of many flushes.
  void KillAt(const Proxy::Trap& trap) {
    const auto program = Follow(With(ViaProxies(), {"--memory-limit=1MB", "--network-timeout=1m"}));
    pg::Connection locker = target.Connect();
    Must(locker.Run("BEGIN; LOCK ledger"));
    source.Sql("CALL transfers(1, 5000, 10)");
    WaitUntilBlocked();
    to_target.SetTrap(trap);
    Must(locker.Run("COMMIT"));
    WaitUntilSprung(to_target, *program);
    if (trap.when == When::kUnanswered) target.WaitForRow("SELECT FROM ledger LIMIT 1");
    program->Signal(SIGKILL, kKilled);
  }

  void ExpectResumeApplies(const std::string& count) {
    EXPECT_EQ(target.Sql(kInvariant), "0|0");
    EXPECT_THAT(CatchUp(), Names("applied " + count + " changes"));
    ExpectEqual();
  }
};

TEST_F(ApplyPointTest, BetweenTwoCopies) {
  KillAt({.text = "COPY", .skip = 1});
  ExpectResumeApplies("5002");
}

TEST_F(ApplyPointTest, BeforeCommit) {
  KillAt({.text = "COMMIT"});
  ExpectResumeApplies("5002");
}

TEST_F(ApplyPointTest, AfterCommit) {
  KillAt({.text = "COMMIT", .when = When::kUnanswered});
  ExpectResumeApplies("0");
}

TEST_F(ApplyPointTest, BeforeTheSourceHearsOfTheCommit) {
  const auto program = Follow(With(ViaProxies(), {"--network-timeout=1m"}));
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  source.Sql("CALL transfers(1)");
  const std::string end = source.Sql("SELECT pg_current_wal_flush_lsn()");
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE write_lsn >= '" + end + "'");
  WaitUntilBlocked();
  to_source.SetTrap({.text = std::string(Proxy::kStatusUpdate)});
  WaitUntilSprung(to_source, *program);
  Must(locker.Run("COMMIT"));
  target.WaitForRow("SELECT FROM ledger");
  program->Signal(SIGKILL, kKilled);
  EXPECT_EQ(source.Sql("SELECT confirmed_flush_lsn < '" + end + "' FROM pg_replication_slots"),
            "t");
  ExpectResumeApplies("0");
}

}  // namespace
}  // namespace pgbarge::test::crash_point_test
