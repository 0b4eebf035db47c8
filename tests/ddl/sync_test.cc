// Copying and comparing tables while the others flow.
#include <csignal>

#include "absl/strings/str_format.h"
#include "tests/ddl/fixture.h"

namespace pgbarge::test::sync_test {
namespace {

using ::testing::Not;

class SyncTest : public DdlTest {
 protected:
  // Starts a copy of table "large" that cannot load its rows until the returned session ends.
  pg::Connection HoldUpACopy(Program& program) {
    pg::Connection open = source.Connect();
    Must(open.Run("BEGIN; SELECT pg_current_xact_id()"));
    source.Sql("ALTER TABLE large ADD luck float8 DEFAULT random()");
    WaitUntilApplied(program);
    pg::Connection holder = target.Connect();
    Must(holder.Run("BEGIN; LOCK large IN SHARE MODE"));
    Must(open.Run("COMMIT"));
    target.WaitForRow("SELECT FROM pg_locks WHERE relation = 'large'::regclass AND NOT granted");
    return holder;
  }
};

TEST_F(SyncTest, OthersFlowWhileASnapshotWaits) {
  Copy(absl::StrCat(kItems, kLargeTable));
  const auto program = Follow();
  pg::Connection open = source.Connect();
  Must(open.Run("BEGIN; SELECT pg_current_xact_id()"));
  source.Sql("ALTER TABLE large ADD luck float8 DEFAULT random()");
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE temporary");
  source.Sql("INSERT INTO item VALUES (0); DELETE FROM large WHERE id < 10");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT count(*) FROM item"), "101");
  EXPECT_THAT(Command("status"), Names("1 of 2 copied"));
  EXPECT_THAT(Command("cutover", {}, 1), Names("1 table(s)"));
  Must(open.Run("COMMIT"));
  WaitUntilSynced(*program);
  ExpectEqual();
}

TEST_F(SyncTest, ChangesDuringTheLoadArriveOnce) {
  Copy(absl::StrCat(kItems, kLargeTable));
  const auto program = Follow({"--memory-limit=1MB"});
  std::optional<pg::Connection> holder = HoldUpACopy(*program);
  source.Sql(R"(UPDATE large SET id = -id WHERE id % 2 = 0; DELETE FROM large WHERE id % 3 = 0;
                INSERT INTO large VALUES (0); INSERT INTO item VALUES (0); ALTER TABLE item ADD c int)");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT count(c), count(*) FROM item"), "0|101");
  holder.reset();
  WaitUntilSynced(*program);
  ExpectEqual();
  EXPECT_EQ(program->CountInOutput("copied public.large"), 1);
}

TEST_F(SyncTest, ASchemaChangeOrAKillDuringTheLoadStartsItAgain) {
  Copy(absl::StrCat(kItems, kLargeTable));
  auto program = Follow();
  std::optional<pg::Connection> holder = HoldUpACopy(*program);
  source.Sql("UPDATE large SET n = 0 WHERE id < 10; ALTER TABLE large RENAME n TO m");
  holder.reset();
  WaitUntilSynced(*program);
  source.Sql("ALTER TABLE large DROP luck");
  holder = HoldUpACopy(*program);
  source.Sql("DELETE FROM large WHERE id < 10");
  WaitUntilApplied(*program);
  program.reset();
  holder.reset();
  CatchUp();
  ExpectAlike();
}

TEST_F(SyncTest, ALargeTableThatACastGetsRightIsNotCopied) {
  Copy(absl::StrCat(
      kLargeTable,
      "CREATE TABLE child (id int PRIMARY KEY REFERENCES large); INSERT INTO child VALUES (1)"));
  source.Sql(
      "ALTER TABLE large ALTER id TYPE bigint; UPDATE large SET id = 5000000000 WHERE id = 2");
  EXPECT_THAT(CatchUp(), ::testing::AllOf(Names("have the source's rows"), Not(Names("copying"))));
  ExpectAlike();
}

TEST_F(SyncTest, AConflictInAStaleTableHasItCopied) {
  Copy(kLargeTable);
  source.Sql(
      "ALTER TABLE large ALTER id TYPE bigint USING id + 10000; INSERT INTO large VALUES (1)");
  CatchUp();
  ExpectAlike();
}

TEST_F(SyncTest, SchemaChangesDuringTheFirstCopyArrive) {
  source.Sql(absl::StrCat(
      kItems, R"(CREATE INDEX ON item (a); CREATE TABLE first (id int PRIMARY KEY, pad text);
      INSERT INTO first SELECT g, md5(g::text) FROM generate_series(1, 5000) g;
      CREATE TABLE child (id int PRIMARY KEY REFERENCES item); INSERT INTO child VALUES (1))"));
  target.Sql("CREATE TABLE first (id int PRIMARY KEY, pad text)");
  pg::Connection holder = target.Connect();
  Must(holder.Run("BEGIN; LOCK first IN SHARE MODE"));
  const auto program = Start({"--jobs=1"});
  target.WaitForRow("SELECT FROM pg_locks WHERE relation = 'first'::regclass AND NOT granted");
  source.Sql(R"(ALTER TABLE item ALTER id TYPE bigint, ADD luck float8 DEFAULT random();
                ALTER TABLE item RENAME TO thing; ALTER TABLE child RENAME id TO thing_id;
                INSERT INTO child VALUES (2); CREATE TABLE later AS TABLE thing)");
  Must(holder.Run("COMMIT"));
  WaitUntilSynced(*program);
  target.WaitForRow("SELECT FROM pg_constraint WHERE contype = 'f' AND convalidated");
  ExpectAlike();
}

TEST_F(SyncTest, ACopyGivesWayToTheApplicationsDdl) {
  Copy(kLargeTable);
  // The target cannot take the rows, so the source's table stays locked for reading.
  target.Sql(R"(CREATE FUNCTION waits() RETURNS bool LANGUAGE sql
                    AS 'SELECT pg_advisory_xact_lock_shared(1) IS NOT NULL';
                ALTER TABLE large ADD CHECK (waits()))");
  source.Sql("INSERT INTO large SELECT id + 9000 * g, n, pad FROM large, generate_series(1, 3) g");
  const auto program = Follow();
  WaitUntilApplied(*program);
  target.Sql("SELECT pg_advisory_lock(1)");
  source.Sql("ALTER TABLE large ADD luck float8 DEFAULT random()");
  target.WaitForRow(
      "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted");
  source.Sql("ALTER TABLE large ADD more int");
  target.Sql("SELECT pg_advisory_unlock(1)");
  WaitUntilSynced(*program);
  ExpectEqual();
}

TEST_F(SyncTest, ATableThatIsTruncatedOftenHoldsUpNoOther) {
  Copy(absl::StrCat(
      kLargeTable, "CREATE TABLE stage (LIKE large INCLUDING ALL); INSERT INTO stage TABLE large"));
  source.Sql(
      "ALTER TABLE large ADD luck float8 DEFAULT random(); ALTER TABLE stage ADD luck float8 "
      "DEFAULT random()");
  const auto program = Follow();
  WaitUntil("the other table", [&] {
    source.Sql("TRUNCATE stage");
    return target.Sql("SELECT count(to_jsonb(l) -> 'luck') FROM large l WHERE id = 1") == "1";
  });
  WaitUntilSynced(*program);
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::sync_test
