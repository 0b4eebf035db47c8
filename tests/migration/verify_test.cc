// pgbarge verify as a command. row_comparison_test.cc tests the comparison itself.
#include <csignal>

#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::verify_test {
namespace {

using ::testing::Not;

class VerifyTest : public BankTest {
 protected:
  // Keeps a new slot waiting.
  pg::Connection OpenWriter() {
    pg::Connection session = source.Connect();
    Must(session.Run("BEGIN; SELECT pg_current_xact_id()"));
    return session;
  }
  void WaitForSnapshotSlot() {
    source.WaitForRow("SELECT FROM pg_replication_slots WHERE temporary");
  }
  std::unique_ptr<Program> StartVerify() {
    return std::make_unique<Program>(
        Flags{"verify", "--source", source.Uri(), "--target", target.Uri()});
  }
};

TEST_F(VerifyTest, NamesMissingExtraAndChangedRows) {
  Command("verify");
  target.Sql(R"(UPDATE account SET balance = 1 WHERE id = 7; DELETE FROM account WHERE id = 8;
                INSERT INTO account VALUES (99, 0); INSERT INTO ledger VALUES (5, 'stray'))");
  EXPECT_THAT(Command("verify", {}, 3), AllOf(Names("(id)=(7)", "(id)=(8)", "(id)=(99)", "stray"),
                                              Not(Names("not applied yet"))));
  EXPECT_THAT(Command("verify", {"--tables=ledger"}, 3), Not(Names("(id)")));
  EXPECT_THAT(Command("verify", {"--tables=nothing"}, 1), Names("nothing"));
}

TEST_F(VerifyTest, AppliesNothingAndSaysThatChangesAreWaiting) {
  source.Sql(kTransfers);
  EXPECT_THAT(Command("verify", {}, 3), Names("not applied yet"));
  EXPECT_EQ(LedgerLength(), 0);
  CatchUp();
  Command("verify");
}

TEST_F(VerifyTest, IsRightUnderWrites) {
  const auto program = Follow();
  const std::jthread writer = StartWriter();
  const std::jthread bulk([session = source.Connect()](const std::stop_token& stop) mutable {
    while (!stop.stop_requested() && session.Run("CALL transfers(1, 3000, 16)").ok() &&
           session.Run("SELECT pg_sleep(0.3)").ok()) {
    }
  });
  for (int round = 0; round < 3; ++round) {
    WatchProgress(*program, 100);
    Command("verify");
  }
  target.Sql("INSERT INTO account VALUES (99, 0)");
  EXPECT_THAT(Command("verify", {}, 3), AllOf(Names("(id)=(99)"), Not(Names("(id)=(1)"))));
  EXPECT_THAT(program->Output(), Not(Names("reconnecting")));
}

TEST_F(VerifyTest, AnOpenTransactionEndsItAtTheTimeout) {
  const auto program = Follow();
  const pg::Connection open = OpenWriter();
  EXPECT_THAT(Command("verify", {"--timeout=2s"}, 1), Names("open transactions", "--timeout"));
  source.WaitForRow("SELECT FROM pg_replication_slots HAVING count(*) = 1");
  source.Sql(kTransfers);
  WaitUntilApplied(*program);
}

TEST_F(VerifyTest, ItsPauseEndsWithIt) {
  const auto program = Follow();
  for (const auto& [signal, exit_code] :
       {std::pair(SIGTERM, 1), std::pair(SIGKILL, 128 + SIGKILL)}) {
    const pg::Connection open = OpenWriter();
    const auto verify = StartVerify();
    WaitForSnapshotSlot();
    source.Sql(kTransfers);
    verify->Signal(signal, exit_code);
    WaitUntilApplied(*program);
    ExpectEqual();
  }
}

TEST_F(VerifyTest, ThePauseOutlastsARestartOfReplicate) {
  auto program = Follow();
  pg::Connection open = OpenWriter();
  const auto verify = StartVerify();
  WaitForSnapshotSlot();
  const std::jthread writer = StartWriter();
  program->Signal(SIGKILL, 128 + SIGKILL);
  program = Follow();
  EXPECT_EQ(LedgerLength(), 0);
  Must(open.Run("COMMIT"));
  verify->Wait(0);
  WatchProgress(*program, 100);
}

TEST_F(VerifyTest, ComparesAllTablesWithoutAReplication) {
  Command("drop");
  Command("verify");
  source.Sql("CREATE TABLE other (v int)");
  EXPECT_THAT(Command("verify", {}, 3), Names("other"));
  EXPECT_THAT(Command("verify", {"--target", source.Uri()}, 1), Names("same database"));
}

using ParentTest = ReplicationTest;

TEST_F(ParentTest, DiffersWhileTheTargetHasAPartitionThatTheSourceHasNot) {
  source.Sql(R"(CREATE TABLE event (id int PRIMARY KEY) PARTITION BY RANGE (id);
                CREATE TABLE old PARTITION OF event FOR VALUES FROM (0) TO (10);
                CREATE TABLE middle PARTITION OF event FOR VALUES FROM (10) TO (20);
                CREATE TABLE new PARTITION OF event FOR VALUES FROM (20) TO (30);
                INSERT INTO event SELECT generate_series(0, 29))");
  CatchUp();
  for (const char* change : {"DROP TABLE old", "ALTER TABLE event DETACH PARTITION middle"}) {
    source.Sql(change);
    EXPECT_THAT(Command("verify", {}, 3), Names("public.event", "only on the target"));
    target.Sql(change);
    Command("verify");
  }
}

}  // namespace
}  // namespace pgbarge::test::verify_test
