// Without capture, pgbarge notices DDL, and copies the table again or stops with SQL that works.
#include <csignal>

#include "tests/ddl/fixture.h"

namespace pgbarge::test::watch_test {
namespace {

constexpr const char* kPartitions = R"(
    CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (100); INSERT INTO p VALUES (1);
    CREATE TABLE p2 (id int PRIMARY KEY); INSERT INTO p2 VALUES (100);
    CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE diary (id int PRIMARY KEY, mood mood);
    INSERT INTO diary VALUES (1, 'sad');)";

struct Case {
  const char* name;
  const char* sql;
  const char* hint = "";  // Part of what pgbarge must stop with. Empty if it must not stop.
};

class WatchCaseTest : public DdlTest, public ::testing::WithParamInterface<Case> {};

TEST_P(WatchCaseTest, EndsWithEqualRows) {
  const Flags mover = WithoutCapture();
  Copy(absl::StrCat(kItems, kPartitions), mover);
  source.Sql(GetParam().sql);
  if (*GetParam().hint != '\0') {
    const std::string output = CatchUp(mover, 1);
    EXPECT_THAT(output, Names(GetParam().hint));
    FollowHint(output);
  }
  CatchUp(mover);
  EXPECT_EQ(target.Digest(), source.Digest());
  EXPECT_EQ(target.Sql("SELECT sum(id) FROM p"), source.Sql("SELECT sum(id) FROM p"));
}

INSTANTIATE_TEST_SUITE_P(
    , WatchCaseTest,
    ::testing::Values(
        Case{"Using", "ALTER TABLE item ALTER a TYPE bigint USING a * 100"},
        Case{"UsingOnTheKey",
             "ALTER TABLE item ALTER id TYPE int USING id + 100; INSERT INTO item VALUES (1)"},
        Case{"SwappedAndBack", R"(ALTER TABLE item RENAME a TO x; ALTER TABLE item RENAME b TO a;
            ALTER TABLE item RENAME x TO b; INSERT INTO item (id, a, b) VALUES (0, 1, 2);
            ALTER TABLE item RENAME a TO x; ALTER TABLE item RENAME b TO a; ALTER TABLE item RENAME x TO b)"},
        Case{"Recreated",
             "DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY, a int, b int); INSERT INTO "
             "item VALUES (500)"},
        Case{"NewWithoutAKey", "CREATE TABLE log (line text); INSERT INTO log VALUES ('x')"},
        Case{"NewPartition", "CREATE TABLE p3 PARTITION OF p DEFAULT; INSERT INTO p VALUES (300)"},
        Case{"NewColumn",
             R"(ALTER TABLE item ADD at timestamptz NOT NULL DEFAULT now(), ADD n serial;
                             INSERT INTO item VALUES (0))",
             "n serial"},
        Case{"NewColumnAndNoRow", "ALTER TABLE item ADD c int NOT NULL DEFAULT 5",
             "DEFAULT '5' NOT NULL"},
        Case{"NewColumnOfPartitions",
             "ALTER TABLE p ADD c int; UPDATE p SET c = 1; ALTER TABLE p ALTER c SET NOT NULL",
             "ADD COLUMN"},
        Case{"NewColumnOfANewEnum",
             "CREATE TYPE e AS ENUM ('x'); ALTER TABLE item ADD e e DEFAULT 'x'", "CREATE TYPE"},
        Case{"RenamedColumn", "ALTER TABLE item RENAME b TO c; UPDATE item SET c = 0",
             "RENAME COLUMN"},
        Case{"RenamedTable", "ALTER TABLE item RENAME TO thing; UPDATE thing SET a = 0",
             "RENAME TO"},
        Case{"RenamedTableAndNoRow", "ALTER TABLE item RENAME TO thing", "RENAME TO"},
        Case{"SwappedTables", R"(ALTER TABLE item RENAME TO x; ALTER TABLE p2 RENAME TO item;
                                 ALTER TABLE x RENAME TO p2)",
             "RENAME TO"},
        Case{"WiderType", "ALTER TABLE item ALTER a TYPE bigint; UPDATE item SET a = 5000000000",
             "TYPE bigint"},
        Case{"NewLabel",
             "ALTER TYPE mood ADD VALUE 'fine' BEFORE 'glad'; UPDATE diary SET mood = 'fine'",
             "ADD VALUE"},
        Case{"RenamedLabel", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "RENAME VALUE"},
        Case{"Attached", "ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (100) TO (200)",
             "ATTACH PARTITION"},
        Case{"Detached", "ALTER TABLE p DETACH PARTITION p1", "DETACH PARTITION"},
        Case{"DroppedPartition", "DROP TABLE p1", "DROP TABLE"}),
    [](const auto& info) { return info.param.name; });

using WatchTest = DdlTest;

TEST_F(WatchTest, ARunningReplicationNoticesARewrite) {
  const Flags mover = WithoutCapture();
  Copy(kItems, mover);
  const auto program = Start(mover);
  WaitUntilApplied(*program);
  source.Sql("ALTER TABLE item ALTER a TYPE int USING a * 2; CREATE TABLE log AS TABLE item");
  WaitUntilSynced(*program);
  source.Sql("UPDATE log SET a = 0");
  WaitUntilSynced(*program);
  Command("verify", mover);
}

TEST_F(WatchTest, WithDdlOffOtherRowsAreAStop) {
  Copy(kItems, {"--ddl=off"});
  constexpr const char* kRewrite = "ALTER TABLE item ALTER a TYPE bigint USING a * 2";
  source.Sql(kRewrite);
  EXPECT_THAT(CatchUp({}, 1), Names("public.item", "other rows"));
  EXPECT_THAT(Command("cutover", {}, 1), Names("public.item"));
  target.Sql(kRewrite);
  CatchUp();
  ExpectAlike();
}

TEST_F(WatchTest, WithDdlOffTheTargetKeepsWhatTheSourceDrops) {
  Copy(kPartitions, {"--ddl=off"});
  source.Sql("DROP TABLE p1");
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE p"), "1");
}

TEST_F(WatchTest, RowsThatOnlyTheTargetHasAreNeverReplaced) {
  const Flags mover = WithoutCapture();
  Copy(kItems, mover);
  target.Sql("INSERT INTO item VALUES (-1)");
  source.Sql("ALTER TABLE item ALTER a SET STATISTICS 500");
  CatchUp(mover);
  source.Sql("ALTER TABLE item ALTER a TYPE int USING a * 2");
  EXPECT_THAT(CatchUp(mover, 1), Names("1 row(s) more"));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM item"), "101");
}

TEST_F(WatchTest, ARenameTakesOverNoTableOfTheTargets) {
  const Flags mover = WithoutCapture();
  Copy(kItems, mover);
  target.Sql("CREATE TABLE thing (LIKE item INCLUDING ALL); INSERT INTO thing VALUES (-1)");
  source.Sql("ALTER TABLE item RENAME TO thing; ALTER TABLE thing ALTER a TYPE int USING a * 2");
  EXPECT_THAT(CatchUp(mover, 1), Names("another table on the target"));
  EXPECT_EQ(target.Sql("SELECT id FROM thing"), "-1");
}

TEST_F(WatchTest, ASwapDuringACopyFillsNoWrongTable) {
  const Flags mover = WithoutCapture();
  Copy(absl::StrCat(kItems,
                    "CREATE TABLE twin (LIKE item INCLUDING ALL); INSERT INTO twin VALUES (-1)"),
       mover);
  target.Sql("UPDATE pgbarge.tables SET pending = true, replaces = true WHERE table_name = 'item'");
  constexpr const char* kSwap = R"(ALTER TABLE item RENAME TO x; ALTER TABLE twin RENAME TO item;
                                   ALTER TABLE x RENAME TO twin;)";
  pg::Connection swap = source.Connect();
  Must(swap.Run("BEGIN; SELECT pg_current_xact_id()"));
  const auto program = Start(mover);
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE temporary");
  Must(swap.Run(absl::StrCat(kSwap, "COMMIT")));
  EXPECT_THAT(program->Wait(1), Names("is now called"));
  target.Sql(kSwap);
  CatchUp(mover);
  ExpectEqual();
}

TEST_F(WatchTest, AnArchiveSurvivesHarmlessDdl) {
  Copy(absl::StrCat(kItems, "CREATE PUBLICATION mine FOR TABLE item WITH (publish = 'insert')"),
       {kNoDdl, "--publication=mine"});
  source.Sql(
      "UPDATE item SET a = 0; DELETE FROM item WHERE id = 1; ALTER TABLE item ALTER a SET DEFAULT "
      "1");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT sum(a) FROM item"), "5050");
}

}  // namespace
}  // namespace pgbarge::test::watch_test
