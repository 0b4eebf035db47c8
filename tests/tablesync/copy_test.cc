// The rows of the initial copy: under writes, through kills, and into other shapes.
#include <csignal>

#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::copy_test {
namespace {

using ::testing::Not;
using When = Proxy::Trap::When;

constexpr int kKilled = 128 + SIGKILL;
const Flags kInParts = {"--jobs=2", "--split-size=64kB"};

class CopyTest : public ReplicationTest {
 protected:
  CopyTest() {
    source.Sql(R"(CREATE TABLE big (id int PRIMARY KEY, pad text); CREATE INDEX ON big (pad);
        CREATE TABLE small (id int PRIMARY KEY, big int REFERENCES big);
        CREATE TABLE bare (v int); ALTER TABLE bare REPLICA IDENTITY FULL;
        INSERT INTO big SELECT g, md5(g::text) FROM generate_series(1, 20000) g;
        INSERT INTO small VALUES (1, 1); INSERT INTO bare VALUES (1), (1))");
  }

  void Change(int n) {
    source.Sql(absl::StrCat("INSERT INTO big VALUES (-", n, "); INSERT INTO small VALUES (-", n,
                            ", -", n,
                            "); INSERT INTO bare VALUES (1); DELETE FROM big WHERE id = 9", n));
  }

  // Returns the process once it is stuck at the proxy's trap, where its connection leads nowhere.
  std::unique_ptr<Program> RunInto(Proxy& proxy, const Proxy::Trap& trap, const Flags& flags) {
    proxy.SetTrap(trap);
    auto program = Start(With({"--source", to_source_.Uri(), "--target", to_target_.Uri()}, flags));
    WaitUntil("the trap", [&] {
      program->ExpectRunning();
      return proxy.HasSprung();
    });
    return program;
  }

  // Blocks the copy of table `big`, after the snapshot.
  pg::Connection BlockBig() {
    target.Sql("CREATE TABLE big (id int PRIMARY KEY, pad text)");
    pg::Connection blocker = target.Connect();
    Must(blocker.Run("BEGIN; LOCK big IN SHARE MODE"));
    return blocker;
  }
  void WaitUntilBlocked() { target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted"); }

  Proxy to_source_{source};
  Proxy to_target_{target};
};

struct Point {
  const char* name;
  const char* text;
  int skip = 0;
};
using Moment = std::tuple<Point, When>;

class CopyPointTest : public CopyTest, public ::testing::WithParamInterface<Moment> {};

TEST_P(CopyPointTest, IsResumedAfterAKill) {
  const auto& [point, when] = GetParam();
  RunInto(to_target_, {.text = point.text, .when = when, .skip = point.skip}, kInParts)
      ->Signal(SIGKILL, kKilled);
  Change(1);
  CatchUp(kInParts);
  Change(2);
  CatchUp();
  ExpectEqual();
  EXPECT_EQ(target.Sql(R"(SELECT (SELECT count(*) FROM pg_indexes WHERE schemaname = 'public'),
                                 count(*) FROM pg_constraint
                                 WHERE contype = 'f' AND convalidated)"),
            "3|1");
  EXPECT_EQ(
      target.Sql("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'big_pkey'"),
      "PRIMARY KEY (id)");
  EXPECT_EQ(source.Sql("SELECT slot_name FROM pg_replication_slots"), "pgbarge");
}

INSTANTIATE_TEST_SUITE_P(
    , CopyPointTest,
    ::testing::Combine(::testing::Values(Point{"Steps", "INTO pgbarge.steps"},
                                         Point{"Table", "CREATE TABLE public.small", 2},
                                         Point{"Part", "SET parts = parts", 1},
                                         Point{"LastPart", "SET pending = false"},
                                         Point{"Index", "CREATE INDEX big_pad_idx", 2},
                                         Point{"Vacuum", "VACUUM ANALYZE", 1},
                                         Point{"ForeignKey", "FOREIGN KEY (big)", 1}),
                       ::testing::Values(When::kBefore, When::kAfter)),
    [](const auto& info) {
      return absl::StrCat(std::get<When>(info.param) == When::kBefore ? "Before" : "After",
                          std::get<Point>(info.param).name);
    });

TEST_F(CopyTest, ALostConnectionIsResumedByItself) {
  const auto program =
      RunInto(to_source_,
              {.text = "TO STDOUT", .when = When::kAfter, .fault = Proxy::Fault::kCut, .skip = 3},
              With(kInParts, {"--endpos=now"}));
  EXPECT_THAT(program->Wait(0), Names("reconnecting"));
  ExpectEqual();
}

TEST_F(CopyTest, FinishedTablesAreNotCopiedAgain) {
  RunInto(to_source_, {.text = "TO STDOUT", .skip = 1}, {"--jobs=1"})->Signal(SIGKILL, kKilled);
  const std::string written_by = target.Sql("SELECT DISTINCT xmin::text FROM big WHERE id > 0");
  EXPECT_THAT(Command("verify", {}, 1), Names("not copied yet"));
  EXPECT_THAT(Command("cutover", {}, 1), Names("2 table(s)", "to go"));
  Change(1);
  EXPECT_THAT(CatchUp(), Names("copying 2 table(s)"));
  EXPECT_EQ(target.Sql("SELECT DISTINCT xmin::text FROM big WHERE id > 0"), written_by);
  ExpectEqual();
}

TEST_F(CopyTest, ARowOfSomebodyElseAmongItsPartsIsKept) {
  const auto program = RunInto(to_target_, {.text = "SET parts = parts"}, kInParts);
  target.WaitForRow("SELECT FROM big LIMIT 1");
  program->Signal(SIGKILL, kKilled);
  target.Sql("INSERT INTO big VALUES (-7, 'mine')");
  EXPECT_THAT(CatchUp({}, 1), Names("public.big", "never overwrites", "holds WAL"));
  EXPECT_EQ(target.Sql("DELETE FROM big WHERE id = -7 RETURNING pad"), "mine");
  CatchUp();
  ExpectEqual();
}

TEST_F(CopyTest, ARewriteOfAFinishedTableOnTheTargetIsFound) {
  RunInto(to_source_, {.text = "TO STDOUT", .skip = 1}, {"--jobs=1"})->Signal(SIGKILL, kKilled);
  target.Sql("ALTER TABLE big ALTER pad TYPE text USING upper(pad)");
  CatchUp();
  EXPECT_THAT(Command("cutover", {}, 1), Names("public.big", "rows differ"));
}

TEST_F(CopyTest, AFrozenTableNeedsNoVerifyForANewColumn) {
  CatchUp();
  Both("ALTER TABLE big ADD more int");
  EXPECT_THAT(Command("cutover"), Not(Names("comparing")));
}

TEST_F(CopyTest, DropTellsOfAnUnfinishedCopy) {
  RunInto(to_source_, {.text = "TO STDOUT"}, {"--jobs=1"})->Signal(SIGTERM, 0);
  EXPECT_THAT(Command("drop"), Names("unfinished", "rows of table public.big", "big_pkey"));
  EXPECT_EQ(Traces(), "");
}

TEST_F(CopyTest, RowsOnTheTargetAreARefusal) {
  target.Sql("CREATE TABLE bare (v int); INSERT INTO bare VALUES (5)");
  EXPECT_THAT(Command("check", {"--json"}, 1), Names("table_not_empty"));
  EXPECT_THAT(CatchUp({}, 1), Names("public.bare", "--copy-data=false"));
  EXPECT_EQ(Traces(), "");
  EXPECT_EQ(target.Sql("SELECT v, to_regclass('big') FROM bare"), "5|");
}

TEST_F(CopyTest, ASlotOfSomebodyElseIsNotAdopted) {
  source.Sql(R"(CREATE PUBLICATION pgbarge FOR TABLE big;
                SELECT pg_create_logical_replication_slot('pgbarge', 'pgoutput'))");
  EXPECT_THAT(CatchUp({}, 1), Names("exists", "--slot"));
}

TEST_F(CopyTest, TablesThatChangeAfterTheSnapshotGetANewOne) {
  source.Sql("CREATE TABLE doomed (id int PRIMARY KEY); INSERT INTO doomed VALUES (1)");
  pg::Connection blocker = BlockBig();
  const auto program = Start({"--jobs=1"});
  WaitUntilBlocked();
  // None of this waits for the copy.
  source.Sql(R"(SET lock_timeout = '10s'; ALTER TABLE small ALTER big TYPE int USING big + 1;
      TRUNCATE bare; INSERT INTO bare VALUES (3); INSERT INTO doomed VALUES (2);
      DROP TABLE doomed)");
  Change(1);
  Must(blocker.Run("COMMIT"));
  program->WaitForOutput("replicating slot");
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Output(), Names("\"public.small\" was truncated, altered or dropped"));
  EXPECT_EQ(target.Sql("SELECT to_regclass('doomed')"), "");
}

TEST_F(CopyTest, AColumnThatIsDroppedAfterTheSnapshotIsNoObstacle) {
  source.Sql("ALTER TABLE small ADD gone int");
  pg::Connection blocker = BlockBig();
  const auto program = Start({"--jobs=1", "--endpos=now"});
  WaitUntilBlocked();
  source.Sql("ALTER TABLE small DROP gone");
  Must(blocker.Run("COMMIT"));
  program->Wait(0);
  EXPECT_EQ(target.Sql("TABLE small"), "1|1");
}

// DDL that is not carried, between the creation of the target's tables and their rows.
class OvertakenCopyTest : public CopyTest {
 protected:
  OvertakenCopyTest() {
    source.Sql(R"(CREATE TABLE tree (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF tree DEFAULT; INSERT INTO tree VALUES (1, 5);
        GRANT SELECT ON small TO PUBLIC; CREATE PUBLICATION pgbarge FOR TABLE big, small, tree)");
    RunInto(to_source_, {.text = "TO STDOUT", .fault = Proxy::Fault::kCutServer},
            {"--jobs=1", kNoDdl})
        ->Signal(SIGKILL, kKilled);
  }
};

TEST_F(OvertakenCopyTest, WhatBothEndsHaveDroppedIsNotBuilt) {
  Both("ALTER TABLE big DROP pad; ALTER TABLE tree DETACH PARTITION leaf; DROP TABLE small");
  EXPECT_THAT(CatchUp(), Names("big_pad_idx is left out"));
  EXPECT_EQ(target.Sql("SELECT indexname FROM pg_indexes WHERE tablename = 'big'"), "big_pkey");
  Command("verify");
  source.Sql("ALTER TABLE big ADD pad text; CREATE INDEX ON big (pad)");
  EXPECT_THAT(Command("cutover", {}, 1), Names("has altered index public.big_pad_idx"));
}

TEST_F(OvertakenCopyTest, StepsOfARenamedTableSpareOneWithItsOldName) {
  Both("ALTER TABLE small RENAME TO smaller");
  target.Sql("CREATE TABLE small (id int, big int)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT relname, relhasindex, relacl IS NOT NULL FROM pg_class "
                       "WHERE relname IN ('small', 'smaller') ORDER BY 1"),
            "small|f|f\nsmaller|t|t");
}

TEST_F(OvertakenCopyTest, ARewriteThatTheRowsGetTwiceIsFound) {
  constexpr const char* kRewrite = "ALTER TABLE tree ALTER n TYPE bigint USING n * 100";
  source.Sql(kRewrite);
  CatchUp();
  target.Sql(kRewrite);
  EXPECT_THAT(Command("cutover", {}, 1), Names("public.leaf", "rows differ"));
}

TEST_F(OvertakenCopyTest, APartitionThatWasAwayForItsCopyIsFound) {
  source.Sql("ALTER TABLE tree DETACH PARTITION leaf");
  EXPECT_THAT(CatchUp(), Names("is not copied"));
  source.Sql("ALTER TABLE tree ATTACH PARTITION leaf DEFAULT");
  EXPECT_THAT(Command("cutover", {}, 1), Names("public.leaf", "rows differ"));
}

TEST_F(CopyTest, RowFiltersAndColumnListsApply) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "they came with PostgreSQL 15";
  source.Sql(R"(CREATE PUBLICATION mine FOR TABLE big (id) WHERE (id % 2 = 0 OR id = 1);
      CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY HASH (id);
      CREATE TABLE leaf0 PARTITION OF tree FOR VALUES WITH (MODULUS 2, REMAINDER 0);
      CREATE TABLE leaf1 PARTITION OF tree FOR VALUES WITH (MODULUS 2, REMAINDER 1);
      INSERT INTO tree SELECT generate_series(1, 9000);
      ALTER PUBLICATION mine SET (publish_via_partition_root);
      ALTER PUBLICATION mine ADD TABLE tree WHERE (id > 1000))");
  CatchUp(With(kInParts, {"--publication=mine"}));
  source.Sql("INSERT INTO big VALUES (-1, 'a'), (-2, 'b')");
  CatchUp();
  EXPECT_EQ(
      target.Sql("SELECT count(*), count(to_jsonb(big) -> 'pad'), to_regclass('small') FROM big"),
      "10002|0|");
  EXPECT_EQ(target.Sql("SELECT count(*), min(id) FROM tree"), "8000|1001");
  Command("verify");
}

TEST(CopyEncodingTest, NamesAndValuesArrive) {
  constexpr const char* kLatin1 = "ENCODING 'LATIN1' TEMPLATE template0";
  for (const char* target_options : {kLatin1, ""}) {
    Replication link(kLatin1, target_options);
    link.source.Sql(R"(CREATE TABLE "größe" ("schlüssel" text PRIMARY KEY DEFAULT 'é');
                       INSERT INTO "größe" VALUES ('ä'), ('ÿ'))");
    link.CatchUp({"--publication=pübli", "--create-publication"});
    link.source.Sql(R"(INSERT INTO "größe" DEFAULT VALUES)");
    link.CatchUp();
    link.ExpectEqual();
    link.target.Sql(R"(DELETE FROM "größe" WHERE "schlüssel" = 'ÿ')");
    EXPECT_THAT(link.Command("verify", {}, 3), Names("größe", "(schlüssel)=(ÿ)"));
  }
}

TEST_F(CopyTest, WideRowsPassInBoundedMemory) {
  source.Sql(R"(ALTER TABLE big ALTER pad SET STORAGE EXTERNAL; DROP INDEX big_pad_idx;
                UPDATE big SET pad = repeat('x', 1000000) WHERE id <= 150)");
  Program program(
      {"replicate", "--source", source.Uri(), "--target", target.Uri(), "--endpos=now"});
  EXPECT_THAT(program.Wait(0), Not(Names("reconnecting")));
  program.ExpectPeakMemoryBelow(60 << 20);
  ExpectEqual();
}

using CopyUnderWritesTest = BankTest;

TEST_F(CopyUnderWritesTest, ReachesAStateThatTheSourceHad) {
  Command("drop");
  target.Sql("DROP TABLE account, ledger");
  source.Sql("CALL transfers(20, 1000)");
  std::jthread writer = StartWriter();
  const auto program = Follow(kInParts);
  WaitUntilApplied(*program);
  WatchProgress(*program, 200);
  writer = {};
  WaitUntilApplied(*program);
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::copy_test
