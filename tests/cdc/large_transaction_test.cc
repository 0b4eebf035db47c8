// Streamed transactions: early apply, rolled-back subtransactions, and memory.
#include <thread>

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::large_transaction_test {
namespace {

using ::testing::Not;

constexpr const char* kEarly = "while it arrives";

// 100,000 rows take the source far longer to send than it takes us to start on them.
std::string Bulk(int first) {
  return absl::StrFormat(
      "INSERT INTO t SELECT g, repeat('x', 100) FROM generate_series(%d, %d + 99999) g;", first,
      first);
}

class LargeTransactionTest : public ReplicationTest {
 protected:
  LargeTransactionTest() { Attach("CREATE TABLE t (id int PRIMARY KEY, pad text)"); }

  void InLarge(const std::string& sql) { Must(large_.Run(sql)); }

 private:
  pg::Connection large_ = source.Connect();
};

TEST_F(LargeTransactionTest, UncommittedTransactionHoldsUpNobody) {
  const auto program = Follow();
  InLarge("BEGIN;" + Bulk(1));
  source.Sql("INSERT INTO t VALUES (-1, 'small')");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT id FROM t"), "-1");
  InLarge("ROLLBACK");
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Output(), Not(Names(kEarly)));
}

TEST_F(LargeTransactionTest, EndPositionShortOfItsCommitRollsItBack) {
  InLarge("BEGIN;" + Bulk(1));
  source.Sql("INSERT INTO t VALUES (-1, 'before')");
  const Lsn end = source.WalPosition();
  source.Sql("INSERT INTO t VALUES (-2, 'after')");
  InLarge("COMMIT");
  EXPECT_THAT(CatchUp({"--endpos=" + end.ToString()}), Names(kEarly));
  EXPECT_EQ(target.Sql("SELECT id FROM t"), "-1");
  CatchUp();
  ExpectEqual();
}

TEST_F(LargeTransactionTest, ConflictInItSparesThoseThatCommittedBefore) {
  target.Sql("INSERT INTO t VALUES (150000, 'target')");
  InLarge("BEGIN;" + Bulk(1));
  source.Sql("INSERT INTO t VALUES (-1, 'before')");
  InLarge(Bulk(100'001) + Bulk(200'001) + "COMMIT");
  source.Sql("INSERT INTO t VALUES (-2, 'after')");
  EXPECT_THAT(CatchUp({"--memory-limit=4MB"}, 3), Names(kEarly, "insert_exists", "(id)=(150000)"));
  EXPECT_EQ(target.Sql("SELECT id FROM t ORDER BY id"), "-1\n150000");
}

TEST_F(LargeTransactionTest, MissingRowInItIsRecordedOnceWithItsCommitLsn) {
  source.Sql("INSERT INTO t VALUES (-1, 'lost')");
  CatchUp();
  target.Sql("DELETE FROM t");
  InLarge("BEGIN; DELETE FROM t;" + Bulk(1) + "COMMIT");
  EXPECT_THAT(CatchUp(), Names(kEarly));
  EXPECT_EQ(target.Sql("SELECT kind, commit_lsn > '0/0' FROM pgbarge.conflicts"),
            "delete_missing|t");
  EXPECT_EQ(target.Digest(), source.Digest());
}

TEST_F(LargeTransactionTest, TooManyCommitsMeanwhileEndEarlyApply) {
  InLarge("BEGIN;" + Bulk(1));
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..1000 LOOP
                INSERT INTO t VALUES (-i, 'small'); COMMIT; END LOOP; END $$)");
  InLarge(Bulk(100'001) + "COMMIT");
  EXPECT_THAT(CatchUp({"--memory-limit=1MB"}), Names(kEarly, "too many"));
  ExpectEqual();
}

// The source logs an inserted row before it waits for the transaction that frees the row's key.
TEST_F(LargeTransactionTest, EarlyRowIsNotMistakenForTheOneThatStillHoldsItsKey) {
  source.Sql("ALTER TABLE t ALTER pad SET STORAGE EXTERNAL; INSERT INTO t VALUES (0, 'old')");
  target.Sql("ALTER TABLE t DROP CONSTRAINT t_pkey");
  pg::Connection holder = source.Connect();
  Must(holder.Run("BEGIN; DELETE FROM t"));
  {
    const std::jthread waiter([&] {
      InLarge("BEGIN;" + Bulk(1) + "INSERT INTO t VALUES (0, repeat('n', 5000000)); COMMIT");
    });
    source.WaitForRow("SELECT FROM pg_locks WHERE NOT granted");
    source.Sql("CREATE TABLE filler AS SELECT generate_series(1, 600000); DROP TABLE filler");
    Must(holder.Run(R"(INSERT INTO t VALUES (0, 'a'); UPDATE t SET pad = 'b' WHERE id = 0;
                       DELETE FROM t WHERE id = 0; COMMIT)"));
  }
  EXPECT_THAT(CatchUp(), Names(kEarly, "commit order"));
  ExpectEqual();
}

// The server spills a subtransaction that it cannot stream yet, because a TOASTed row is only half
// written. It then streams those rows, and never announces their rollback.
TEST_F(LargeTransactionTest, RollbackThatTheServerDoesNotAnnounce) {
  source.Sql("ALTER TABLE t ALTER pad SET STORAGE EXTERNAL");
  const auto program = Follow();
  InLarge(R"(BEGIN; INSERT INTO t VALUES (0, 'kept'); SAVEPOINT s;
             INSERT INTO t SELECT generate_series(1, 5000), 'undone';
             INSERT INTO t VALUES (5001, repeat('u', 1000000)))");
  WaitUntilApplied(*program);
  source.WaitForRow(
      "SELECT FROM pg_stat_replication_slots WHERE spill_txns > 0 AND stream_txns > 0");
  InLarge("ROLLBACK TO s; INSERT INTO t VALUES (-1, 'kept'); COMMIT");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT count(*) FROM t"), "2");
}

TEST_F(LargeTransactionTest, ManySubtransactions) {
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..40000 LOOP BEGIN
      INSERT INTO t VALUES (i, 'x'); PERFORM 1 / (i % 3);
      EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$)");
  CatchUp();
  ExpectEqual();
}

TEST_F(LargeTransactionTest, MemoryStaysBoundedForATransactionOfTenTimesTheLimit) {
  source.Sql("INSERT INTO t SELECT g, repeat(md5(g::text), 30) FROM generate_series(1, 330000) g");
  const auto program = Start({"--endpos=now", "--memory-limit=32MB"});
  program->Wait(0);
  ExpectEqual();
  program->ExpectPeakMemoryBelow(64 * kMiB);
}

TEST_F(LargeTransactionTest, MemoryStaysBoundedForABacklogBehindABlockedTarget) {
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK t"));
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..200000 LOOP
                INSERT INTO t VALUES (i, repeat('x', 200)); COMMIT; END LOOP; END $$)");
  const std::string end = source.WalPosition().ToString();
  const auto program = Start({"--endpos=now", "--memory-limit=4MB", "--catch-up=false"});
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE write_lsn >= '" + end + "'");
  Must(locker.Run("COMMIT"));
  program->Wait(0);
  ExpectEqual();
  program->ExpectPeakMemoryBelow(32 * kMiB);
}

TEST_F(LargeTransactionTest, RowLargerThanTheLimitTakesAtMostFiveTimesItsSize) {
  constexpr uint64_t kRowBytes = 64 * kMiB;
  source.Sql(absl::StrFormat(R"(INSERT INTO t VALUES (1, repeat('a', %1$d));
                                UPDATE t SET pad = repeat('b', %1$d))",
                             kRowBytes));
  const auto program = Start({"--endpos=now", "--memory-limit=8MB"});
  program->Wait(0);
  ExpectEqual();
  program->ExpectPeakMemoryBelow(5 * kRowBytes);
}

TEST_F(LargeTransactionTest, SoDoesOneThatIsRecordedAsMissing) {
  constexpr uint64_t kRowBytes = 32 * kMiB;
  source.Sql("INSERT INTO t VALUES (1, '')");
  CatchUp();
  target.Sql("DELETE FROM t");
  source.Sql(absl::StrFormat("UPDATE t SET pad = repeat('b', %d)", kRowBytes));
  const auto program = Start({"--endpos=now", "--memory-limit=8MB"});
  program->Wait(0);
  EXPECT_EQ(target.Sql("SELECT length(lost_row ->> 'pad') FROM pgbarge.conflicts"),
            std::to_string(kRowBytes));
  program->ExpectPeakMemoryBelow(5 * kRowBytes);
}

}  // namespace
}  // namespace pgbarge::test::large_transaction_test
