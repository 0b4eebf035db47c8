// verify --repair, recopy and resync.
#include <csignal>

#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::repair_test {
namespace {

class RepairTest : public ReplicationTest {
 protected:
  void SetUp() override {
    source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE); CREATE TABLE log (n int);
                  ALTER TABLE log REPLICA IDENTITY FULL;
                  INSERT INTO t SELECT g, g FROM generate_series(1, 1000) g; INSERT INTO log VALUES (1), (1), (2), (NULL))");
    CatchUp();
  }

  void Damage() {
    target.Sql(
        R"(DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (0, '1'); UPDATE t SET v = 'x' WHERE id = 2;
                  DELETE FROM log WHERE n IS NULL; INSERT INTO log VALUES (1))");
  }

  void ExpectSameRows() { EXPECT_THAT(target.Digest(), ::testing::IsSupersetOf(source.Digest())); }

  static constexpr const char* kUntouched =
      "SELECT string_agg(xmin || ctid::text, '' ORDER BY id) FROM t WHERE id BETWEEN 10 AND 900";
};

TEST_F(RepairTest, WritesAndRecordsOnlyWhatDiffers) {
  Damage();
  const std::string untouched = target.Sql(kUntouched);
  EXPECT_THAT(Command("verify", {}, 3), Names("verify --repair", "recopy"));
  source.Sql("INSERT INTO t VALUES (2000, 'waiting'); INSERT INTO log VALUES (3)");
  Command("verify", {"--repair", "--max-rate=100000"});
  source.Sql("ALTER TABLE t ADD n int; INSERT INTO log VALUES (4)");
  Command("cutover");
  ExpectSameRows();
  EXPECT_EQ(target.Sql(kUntouched), untouched);
  EXPECT_EQ(
      target.Sql(
          "SELECT table_name, kind, count(*) FROM pgbarge.conflicts GROUP BY 1, 2 ORDER BY 1, 2"),
      "log|repair_extra|1\nlog|repair_missing|1\nt|repair_changed|1\nt|repair_extra|1\nt|repair_"
      "missing|1");
}

TEST_F(RepairTest, RecopyOutlivesAKillAndShowsTheOldRowsUntilItCommits) {
  Damage();
  pg::Connection blocker = target.Connect();
  Must(blocker.Run("BEGIN; LOCK t IN SHARE MODE"));
  Command("recopy", {"--tables=t,log"});
  auto program = Start();
  target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted");
  EXPECT_EQ(target.Sql("SELECT count(*), min(id) FROM t"), "1000|0");
  program->Signal(SIGKILL, 128 + SIGKILL);
  Must(blocker.Run("ROLLBACK"));
  source.Sql(
      "ALTER TABLE t ADD n int; INSERT INTO t VALUES (0, 'new', 1); INSERT INTO log VALUES (3)");
  CatchUp();
  Command("cutover");
  ExpectEqual();
}

TEST_F(RepairTest, ResyncReplacesALostSlot) {
  const std::string untouched = target.Sql(kUntouched);
  source.Sql(R"(SELECT pg_drop_replication_slot('pgbarge'); DELETE FROM t WHERE id = 1;
                INSERT INTO log VALUES (1); CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1))");
  EXPECT_THAT(CatchUp({}, 1), Names("pgbarge resync"));
  Command("resync");
  source.Sql("INSERT INTO log VALUES (5); ALTER TABLE t ADD n int; INSERT INTO later VALUES (2)");
  Command("cutover");
  ExpectSameRows();
  EXPECT_EQ(target.Sql(kUntouched), untouched);
}

TEST_F(RepairTest, ResyncOutlivesAKillAfterAChangedPublication) {
  source.Sql("ALTER PUBLICATION pgbarge DROP TABLE t; UPDATE t SET v = 'missed' WHERE id = 1");
  EXPECT_THAT(CatchUp({}, 1), Names("pgbarge resync"));
  pg::Connection blocker = target.Connect();
  Must(blocker.Run("BEGIN; LOCK t IN SHARE MODE"));
  Program resync({"resync", "--source", source.Uri(), "--target", target.Uri()});
  target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted");
  resync.Signal(SIGKILL, 128 + SIGKILL);
  Must(blocker.Run("ROLLBACK"));
  source.Sql("INSERT INTO log VALUES (5)");
  Command("resync");
  source.Sql("UPDATE t SET v = 'sent' WHERE id = 2");
  CatchUp();
  ExpectSameRows();
}

TEST_F(RepairTest, ResyncSparesATableThatWasNeverReplicated) {
  source.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  Both("CREATE TABLE reports (id int PRIMARY KEY)");
  target.Sql("INSERT INTO reports VALUES (1)");
  EXPECT_THAT(Command("resync", {}, 1), Names("reports", "holds rows"));
  EXPECT_EQ(target.Sql("TABLE reports"), "1");
}

TEST_F(RepairTest, RecopySparesAColumnThatIsNotPublished) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP();
  Both("CREATE TABLE u (id int PRIMARY KEY, notes text)");
  source.Sql("INSERT INTO u VALUES (1); CREATE PUBLICATION p FOR TABLE u (id)");
  CatchUp({"--slot=listed", "--publication=p"});
  EXPECT_THAT(Command("recopy", {"--slot=listed", "--tables=u"}, 1), Names("notes"));
}

TEST_F(RepairTest, NothingOverwritesATargetAfterItsCutover) {
  Command("cutover");
  target.Sql("INSERT INTO t VALUES (0, 'only here')");
  Command("verify", {"--repair"}, 1);
  Command("recopy", {"--tables=t"}, 1);
  Command("resync", {}, 1);
  EXPECT_EQ(target.Sql("SELECT v FROM t WHERE id = 0"), "only here");
}

using RepairUnderWritesTest = BankTest;

TEST_F(RepairUnderWritesTest, LosesAndDoublesNoChange) {
  auto program = Follow();
  {
    const std::jthread writer = StartWriter();
    WatchProgress(*program, 100);
    target.Sql("INSERT INTO ledger SELECT * FROM ledger LIMIT 7; DELETE FROM account WHERE id = 2");
    Command("verify", {"--repair"});
    Command("verify");
  }
  WaitUntilApplied(*program);
  EXPECT_THAT(target.Digest(), ::testing::IsSupersetOf(source.Digest()));
}

}  // namespace
}  // namespace pgbarge::test::repair_test
