// --on-conflict=skip and overwrite, and pgbarge skip.
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "tests/apply/counted_catch_up.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::policy_test {
namespace {

using ::testing::Not;

constexpr const char* kItem = "CREATE TABLE item (id int PRIMARY KEY, origin text);";

// Table `t` after `changes`, and the conflicts as "kind resolution lost_row".
struct Scenario {
  const char* name;
  const char* on_both;
  const char* on_target;
  const char* changes;
  const char* skipped_rows;
  const char* skipped_conflicts;
  const char* overwritten_rows;
  const char* overwritten_conflicts;
};

class PolicyTest : public ReplicationTest, public ::testing::WithParamInterface<Scenario> {
 protected:
  void Check(const std::string& policy, const std::string& rows, const std::string& conflicts,
             bool as_owner = false) {
    Attach(GetParam().on_both);
    target.Sql(GetParam().on_target);
    if (as_owner) GiveTargetTablesToAnOwner();
    source.Sql(GetParam().changes);
    CatchUp({"--on-conflict=" + policy});
    EXPECT_EQ(target.Sql("SELECT string_agg(left(t::text, 20), ' ' ORDER BY t::text) FROM t"),
              rows);
    EXPECT_EQ(target.Sql(R"(
        SELECT string_agg(concat_ws(' ', kind, resolution, (
            SELECT string_agg(left(coalesce(value, '-'), 9), ',' ORDER BY key)
            FROM json_each_text(lost_row))), '; ' ORDER BY commit_lsn, id)
        FROM pgbarge.conflicts WHERE commit_lsn > '0/0' AND table_name = 't')"),
              conflicts);
  }
};

TEST_P(PolicyTest, SkipKeepsTheTargetsRow) {
  Check("skip", GetParam().skipped_rows, GetParam().skipped_conflicts);
}

TEST_P(PolicyTest, OverwriteTakesTheSourcesRow) {
  Check("overwrite", GetParam().overwritten_rows, GetParam().overwritten_conflicts);
}

TEST_P(PolicyTest, SkipDoesTheSameAsTheTablesOwner) {
  Check("skip", GetParam().skipped_rows, GetParam().skipped_conflicts, /*as_owner=*/true);
}

TEST_P(PolicyTest, OverwriteDoesTheSameAsTheTablesOwner) {
  Check("overwrite", GetParam().overwritten_rows, GetParam().overwritten_conflicts,
        /*as_owner=*/true);
}

constexpr const char* kPlain = "CREATE TABLE t (a int PRIMARY KEY, b text)";
constexpr const char* kTagged = "CREATE TABLE t (a int PRIMARY KEY, b text UNIQUE)";

const std::vector<Scenario> kScenarios = {
    {"InsertExists", kPlain, "ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'mine', 'c')",
     "INSERT INTO t VALUES (1, 'x'), (2, 'y')",         //
     "(1,mine,c) (2,y,)", "insert_exists skipped 1,x",  //
     "(1,x,c) (2,y,)", "insert_exists overwritten 1,mine,c"},
    {"LaterChangesMeetTheRowThatWon", kPlain, "INSERT INTO t VALUES (1, 'mine'), (2, 'mine')",
     "BEGIN; INSERT INTO t VALUES (1, 'x'), (2, 'y'); UPDATE t SET b = 'z' WHERE a = 1;"
     "DELETE FROM t WHERE a = 2; COMMIT",
     "(1,z)", "insert_exists skipped 1,x; insert_exists skipped 2,y",  //
     "(1,z)", "insert_exists overwritten 1,mine; insert_exists overwritten 2,mine"},
    {"InsertConflictsWithTwoRows", kTagged, "INSERT INTO t VALUES (1, 'mine'), (2, 'x')",
     "INSERT INTO t VALUES (1, 'x')",                //
     "(1,mine) (2,x)", "insert_exists skipped 1,x",  //
     "(1,x)", "insert_exists overwritten 2,x; insert_exists overwritten 1,mine"},
    {"UpdateExists",
     "CREATE TABLE t (a int PRIMARY KEY, b text UNIQUE); INSERT INTO t VALUES (1, 'old')",
     "INSERT INTO t VALUES (2, 'x')", "UPDATE t SET b = 'x'",  //
     "(1,old) (2,x)", "update_exists skipped 1,x",             //
     "(1,x)", "update_exists overwritten 2,x"},
    {"KeyChangeOntoARow",
     "CREATE TABLE t (a int PRIMARY KEY, b text); INSERT INTO t VALUES (1, 'x')",
     "INSERT INTO t VALUES (2, 'mine')", "UPDATE t SET a = 2",  //
     "(1,x) (2,mine)", "update_exists skipped 2,x",             //
     "(2,x)", "update_exists overwritten 2,mine"},
    {"OnlyACompleteMissingRowIsInserted",
     "CREATE TABLE t (a int PRIMARY KEY, b text, c text); ALTER TABLE t ALTER c SET STORAGE "
     "EXTERNAL;"
     "INSERT INTO t VALUES (1, '', 'c'), (2, '', repeat('c', 5000))",
     "DELETE FROM t", "UPDATE t SET b = 'x'",                         //
     "", "update_missing skipped 1,x,c; update_missing skipped 2,x",  //
     "(1,x,c)", "update_missing inserted 1,x,c; update_missing skipped 2,x"},
    {"KeylessRowsAreCounted",
     "CREATE TABLE t (a int, b text); ALTER TABLE t REPLICA IDENTITY FULL;"
     "INSERT INTO t VALUES (1), (1), (1), (2)",
     "DELETE FROM t WHERE ctid = '(0,1)' OR a = 2",
     "UPDATE t SET b = 'x' WHERE a = 1; DELETE FROM t WHERE a = 2", "(1,x) (1,x)",
     "update_missing skipped 1,x; delete_missing skipped 2,-",  //
     "(1,x) (1,x) (1,x)", "update_missing inserted 1,x; delete_missing skipped 2,-"},
    {"PartialIndexOnAnExpression", kPlain,
     "CREATE UNIQUE INDEX ON t (lower(b)) WHERE a > 0; INSERT INTO t VALUES (9, 'X'), (-9, 'Y')",
     "INSERT INTO t VALUES (1, 'x'), (2, 'y'), (-1, 'x')",      //
     "(-1,x) (-9,Y) (2,y) (9,X)", "insert_exists skipped 1,x",  //
     "(-1,x) (-9,Y) (1,x) (2,y)", "insert_exists overwritten 9,X"},
    {"GeneratedColumnAndDefault", kPlain,
     "ALTER TABLE t ADD c int GENERATED ALWAYS AS (a % 10) STORED, ADD d int DEFAULT 7, "
     "ADD UNIQUE (c, d); INSERT INTO t VALUES (11, 'mine')",
     "INSERT INTO t VALUES (1, 'x'), (2, 'y')",               //
     "(11,mine,1,7) (2,y,2,7)", "insert_exists skipped 1,x",  //
     "(1,x,1,7) (2,y,2,7)", "insert_exists overwritten 11,mine,1,7"},
    {"EarlierInsertMovesTheRowOutOfTheWay", kTagged,
     "ALTER TABLE t ADD c text; INSERT INTO t VALUES (1, 'x', 'c')",
     "INSERT INTO t VALUES (1, 'y'), (2, 'x')",                          //
     "(1,x,c)", "insert_exists skipped 1,y; insert_exists skipped 2,x",  //
     "(1,y,c) (2,x,)", "insert_exists overwritten 1,x,c"},
    {"DefaultsInAnExpressionAndACondition", kPlain,
     "CREATE DOMAIN flag AS bool DEFAULT true; ALTER TABLE t ADD c text DEFAULT 'c', ADD d flag;"
     "CREATE UNIQUE INDEX ON t (coalesce(c, ''), b) WHERE d;"
     "INSERT INTO t VALUES (8, 'x', NULL), (9, 'y', 'c')",
     "INSERT INTO t VALUES (1, 'x'), (2, 'y')",                    //
     "(1,x,c,t) (8,x,,t) (9,y,c,t)", "insert_exists skipped 2,y",  //
     "(1,x,c,t) (2,y,c,t) (8,x,,t)", "insert_exists overwritten 9,y,c,true"},
    {"VolatileDefaultIsNotGuessed", kPlain,
     "ALTER TABLE t ADD c float8 DEFAULT 1 + 0 * random();"
     "CREATE UNIQUE INDEX ON t (coalesce(c, 0)); INSERT INTO t VALUES (1, 'mine', 5), (9, 'mine', "
     "0)",
     "INSERT INTO t VALUES (1, 'x'), (2, 'y')",                     //
     "(1,mine,5) (2,y,1) (9,mine,0)", "insert_exists skipped 1,x",  //
     "(1,x,5) (2,y,1) (9,mine,0)", "insert_exists overwritten 1,mine,5"},
    {"IndexThatIsEnforcedButNotValid", kPlain,
     "CREATE UNIQUE INDEX half_built ON t (b); INSERT INTO t VALUES (9, 'x');"
     "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'half_built'::regclass",
     "INSERT INTO t VALUES (1, 'x')",       //
     "(9,x)", "insert_exists skipped 1,x",  //
     "(1,x)", "insert_exists overwritten 9,x"},
    {"ExclusionConstraint",
     "CREATE TABLE t (a int PRIMARY KEY, b int4range, EXCLUDE USING gist (b WITH &&))",
     "INSERT INTO t VALUES (8, '[1,3)'), (9, '[3,5)')", "INSERT INTO t VALUES (1, '[2,4)')",
     R"x((8,"[1,3)") (9,"[3,5)"))x", "insert_exists skipped 1,[2,4)",  //
     R"x((1,"[2,4)"))x", "insert_exists overwritten 8,[1,3); insert_exists overwritten 9,[3,5)"},
    {"IndexOfOnePartition", kPlain,
     "DROP TABLE t; CREATE TABLE t (a int PRIMARY KEY, b text) PARTITION BY RANGE (a);"
     "CREATE TABLE low PARTITION OF t (UNIQUE (b)) FOR VALUES FROM (0) TO (10);"
     "CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (9, 'x'), (19, 'x')",
     "INSERT INTO t VALUES (11, 'x'), (1, 'x')",          //
     "(11,x) (19,x) (9,x)", "insert_exists skipped 1,x",  //
     "(1,x) (11,x) (19,x)", "insert_exists overwritten 9,x"},
    {"SourceRowsThatConflictWithEachOther", kPlain, "ALTER TABLE t ADD UNIQUE (b)",
     "INSERT INTO t VALUES (1, 'x'), (2, 'x')",  //
     "(1,x)", "insert_exists skipped 2,x",       //
     "(2,x)", "insert_exists overwritten 1,x"},
    {"DeferrableKey",
     "CREATE TABLE t (a int PRIMARY KEY DEFERRABLE, b text); ALTER TABLE t REPLICA IDENTITY FULL",
     "INSERT INTO t VALUES (3, 'mine')",
     "INSERT INTO t VALUES (0, 'x'), (1, 'y'); UPDATE t SET a = a + 1; INSERT INTO t VALUES (3, "
     "'z')",
     "(1,x) (2,y) (3,mine)", "insert_exists skipped 3,z",  //
     "(1,x) (2,y) (3,z)", "insert_exists overwritten 3,mine"},
    {"TableWithATrigger", kPlain,
     R"(INSERT INTO t VALUES (1, 'mine');
        CREATE FUNCTION up() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.b = upper(NEW.b); RETURN NEW; END';
        CREATE TRIGGER up BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION up();
        ALTER TABLE t ENABLE REPLICA TRIGGER up)",
     "INSERT INTO t VALUES (1, 'x'), (2, 'y')",      //
     "(1,mine) (2,Y)", "insert_exists skipped 1,x",  //
     "(1,X) (2,Y)", "insert_exists overwritten 1,mine"},
};

INSTANTIATE_TEST_SUITE_P(, PolicyTest, ::testing::ValuesIn(kScenarios),
                         [](const auto& info) { return info.param.name; });

class SkipTest : public ReplicationTest {
 protected:
  SkipTest() { Attach(kItem); }

  std::string Skip(const std::string& lsn, int exit_code) {
    return Program({"skip", "--target", target.Uri(), "--lsn", lsn}).Wait(exit_code);
  }

  // Of the newest transaction, as the Commit message has it.
  std::string LastCommitLsn() {
    return source.Sql(R"(
        SELECT pg_copy_logical_replication_slot('pgbarge', 'peek', true);
        CREATE TEMPORARY TABLE seen AS
            SELECT max('0/0'::pg_lsn + ('x' || encode(substr(data, 3, 8), 'hex'))::bit(64)::int8)
            FROM pg_logical_slot_peek_binary_changes(
                'peek', NULL, NULL, 'proto_version', '1', 'publication_names', 'pgbarge')
            WHERE get_byte(data, 0) = ascii('C');
        SELECT pg_drop_replication_slot('peek'); TABLE seen)");
  }
};

TEST_F(SkipTest, StopPrintsACommandThatLeavesOutOneTransaction) {
  target.Sql("INSERT INTO item VALUES (2, 'target')");
  source.Sql(R"(INSERT INTO item VALUES (1); BEGIN; INSERT INTO item VALUES (2), (3);
                DELETE FROM item WHERE id = 1; COMMIT; INSERT INTO item VALUES (4))");
  const std::string output = CatchUp({}, 3);
  const std::vector<std::string> parts =
      absl::StrSplit(output.substr(output.find("pgbarge skip --target='")), '\'');
  ASSERT_EQ(parts.size(), 3) << output;
  const std::vector<std::string> rest =
      absl::StrSplit(parts[2], absl::ByAnyChar(" \n"), absl::SkipEmpty());
  for (int again = 0; again < 2; ++again) {
    Program({"skip", "--target=" + parts[1], rest.at(0), rest.at(1)},
            {"PGPASSWORD=" + TargetCluster().password()})
        .Wait(0);
  }

  EXPECT_THAT(CatchUp(), Names("skipping the transaction"));
  EXPECT_EQ(target.Sql("SELECT * FROM item ORDER BY id"), "1|\n2|target\n4|");
  EXPECT_EQ(
      target.Sql(
          "SELECT kind, lost_row ->> 'inserts', lost_row ->> 'deletes' FROM pgbarge.conflicts"),
      "transaction_skipped|2|1");
  EXPECT_THAT(Skip(rest[1].substr(rest[1].find('=') + 1), 1), Names("already at"));
}

TEST_F(SkipTest, LargeTransactionIsSkippedThoughItWasAppliedEarly) {
  source.Sql("INSERT INTO item SELECT g, repeat('x', 100) FROM generate_series(1, 100000) g");
  Skip(LastCommitLsn(), 0);
  source.Sql("INSERT INTO item VALUES (0)");
  EXPECT_THAT(CatchUp(), Names("while it arrives"));
  EXPECT_EQ(target.Sql("SELECT id FROM item"), "0");
}

TEST_F(SkipTest, MarkCountsThoughTheTransactionIsBeingWritten) {
  const auto program = Follow();
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK item"));
  source.Sql("INSERT INTO item VALUES (1)");
  target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted");
  Skip(LastCommitLsn(), 0);
  Must(locker.Run("COMMIT"));
  source.Sql("INSERT INTO item VALUES (2)");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT id FROM item"), "2");
}

TEST_F(SkipTest, MarkAtWhichNothingCommitsIsReported) {
  Skip(" " + absl::AsciiStrToLower((source.WalPosition() + 1).ToString()), 0);
  source.Sql("INSERT INTO item VALUES (1)");
  EXPECT_THAT(CatchUp(), Names("nothing was skipped"));
  ExpectEqual();
}

TEST_F(SkipTest, WrongUseIsExplained) {
  EXPECT_THAT(Skip("later", 2), Names("--lsn", "later"));
  EXPECT_THAT(Program({"skip", "--target", target.Uri()}).Wait(2), Names("--lsn is missing"));
  EXPECT_THAT(Program({"skip", "--target", target.Uri(), "--slot=other", "--lsn=F/0"}).Wait(1),
              Names("no replication of slot \"other\""));
  EXPECT_THAT(CatchUp({"--on-conflict=maybe"}, 2), Names("maybe", "overwrite"));
  CatchUp({"--on-conflict= Skip"});
}

using NarrowingTest = SkipTest;

TEST_F(NarrowingTest, BatchingResumesAtOnceInTheSameTransaction) {
  target.Sql("INSERT INTO item VALUES (10, 'target'), (3000, 'target')");
  source.Sql("INSERT INTO item SELECT generate_series(1, 5000), 'source'");
  const CountedRun run = CountedCatchUp(*this, replicator::OnConflict::kOverwrite);
  EXPECT_EQ(run.conflicts, 2);
  EXPECT_EQ(run.fallbacks, 2);  // The batch is replayed, and there one buffer is written again.
  EXPECT_EQ(target.Digest(), source.Digest());
  EXPECT_EQ(target.Sql("SELECT count(*) FROM item GROUP BY cmin::text ORDER BY 1"), "2\n4998");
}

TEST_F(NarrowingTest, ConflictFarIntoALongTransactionIsResolvedToo) {
  target.Sql("INSERT INTO item VALUES (1, 'target'), (29000, 'target')");
  source.Sql("INSERT INTO item SELECT generate_series(1, 30000), 'source'");
  CatchUp({"--on-conflict=skip", "--memory-limit=1MB"});
  EXPECT_EQ(target.Sql("SELECT origin, count(*) FROM item GROUP BY 1 ORDER BY 1"),
            "source|29998\ntarget|2");
  EXPECT_EQ(target.Sql("SELECT key ->> 'id' FROM pgbarge.conflicts ORDER BY id"), "1\n29000");
}

}  // namespace
}  // namespace pgbarge::test::policy_test
