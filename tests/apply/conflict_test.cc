// What happens when the target does not take a change.
#include "absl/strings/str_format.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::conflict_test {
namespace {

constexpr const char* kItem = "CREATE TABLE item (id int PRIMARY KEY, origin text);";

using ConflictTest = ReplicationTest;

std::string InsertItems(int first, int last) {
  return absl::StrFormat("INSERT INTO item SELECT generate_series(%d, %d), 'source';", first, last);
}

Lsn CommitLsnIn(const std::string& output) {
  const std::string lead = "committed at ";
  const size_t start = output.find(lead) + lead.size();
  return Must(Lsn::Parse(output.substr(start, output.find('.', start) - start)));
}

TEST_F(ConflictTest, StopsBeforeTheTransactionAndResumes) {
  Attach(kItem);
  target.Sql("INSERT INTO item VALUES (4242, 'target')");
  source.Sql(InsertItems(1, 1000) + "BEGIN;" + InsertItems(1001, 5000));
  const Lsn before_commit = source.WalPosition();
  source.Sql("COMMIT");
  const Lsn after_commit = source.WalPosition();
  source.Sql(InsertItems(5001, 5500));

  for (int run = 0; run < 2; ++run) {
    const std::string output = CatchUp({}, 3);
    EXPECT_THAT(output, Names("insert_exists", "\"public.item\"", "key (id)=(4242)"));
    EXPECT_GE(CommitLsnIn(output), before_commit);
    EXPECT_LT(CommitLsnIn(output), after_commit);
    EXPECT_EQ(target.Sql("SELECT origin, count(*) FROM item GROUP BY 1 ORDER BY 1"),
              "source|1000\ntarget|1");
  }
  target.Sql("DELETE FROM item WHERE id = 4242");
  CatchUp();
  ExpectEqual();
}

TEST_F(ConflictTest, NamesTheFirstConflictInSourceOrder) {
  Attach(absl::StrCat(kItem, "CREATE TABLE other (id int PRIMARY KEY)"));
  target.Sql("INSERT INTO item VALUES (900, 'target'); INSERT INTO other VALUES (300)");
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..1000 LOOP
      INSERT INTO item VALUES (i, 'source'); INSERT INTO other VALUES (i); COMMIT; END LOOP;
      END $$)");
  EXPECT_THAT(CatchUp({}, 3), Names("\"public.other\"", "(id)=(300)"));
  EXPECT_EQ(target.Sql("SELECT count(*), max(id) FROM item WHERE origin = 'source'"), "299|299");
}

TEST_F(ConflictTest, UpdateOntoAnotherRowsUniqueValue) {
  Attach("CREATE TABLE t (id int PRIMARY KEY, tag text UNIQUE); INSERT INTO t VALUES (1, 'a')");
  target.Sql("INSERT INTO t VALUES (2, 'b')");
  source.Sql("UPDATE t SET tag = 'b'");
  EXPECT_THAT(CatchUp({}, 3), Names("update_exists", "key (id)=(1)", "(tag)=(b)"));
}

TEST_F(ConflictTest, DeferrableKeyIsCheckedAtTheEndOfEachTransaction) {
  Attach(R"(CREATE TABLE t (id int PRIMARY KEY, pos int UNIQUE DEFERRABLE);
            INSERT INTO t SELECT g, g FROM generate_series(1, 2000) g)");
  target.Sql("INSERT INTO t VALUES (0, 2002)");
  // The first has duplicates until its last row, which a later buffer holds.
  source.Sql(
      "UPDATE t SET pos = pos + 1; UPDATE t SET pos = 2002 WHERE id = 7; DELETE FROM t WHERE id = "
      "8");
  for (const char* policy : {"--on-conflict=stop", "--on-conflict=skip"}) {
    EXPECT_THAT(CatchUp({policy, "--memory-limit=1MB"}, 3),
                Names("update_exists", "key (id)=(7)", "t_pos_key", "committed at"));
    EXPECT_EQ(target.Sql("SELECT count(*) FROM t WHERE pos = id + 1"), "2000");
  }
  CatchUp({"--on-conflict=overwrite"});
  EXPECT_EQ(target.Digest(), source.Digest());
}

TEST_F(ConflictTest, InsertThatIsDeletedAgainStillConflicts) {
  Attach(kItem);
  target.Sql("INSERT INTO item VALUES (2, 'target')");
  source.Sql("BEGIN;" + InsertItems(1, 3) + "DELETE FROM item; COMMIT");
  EXPECT_THAT(CatchUp({}, 3), Names("insert_exists", "(id)=(2)"));
  EXPECT_EQ(target.Sql("TABLE item"), "2|target");
}

TEST_F(ConflictTest, OtherRejectionsStopInTheSamePlace) {
  Attach(kItem);
  target.Sql("ALTER TABLE item ADD CONSTRAINT not_150 CHECK (id <> 150)");
  source.Sql(InsertItems(1, 100) + InsertItems(101, 200));
  EXPECT_THAT(CatchUp({}, 1),
              Names("cannot apply INSERT", "(id)=(150)", "not_150", "committed at"));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM item"), "100");
}

TEST_F(ConflictTest, FailureThatOnlyBatchingCausesIsNoConflict) {
  Attach(absl::StrCat(kItem, "CREATE TABLE part (id int PRIMARY KEY)"));
  target.Sql(R"(
      CREATE FUNCTION has_part(int) RETURNS bool LANGUAGE sql AS
          'SELECT $1 = 0 OR EXISTS (SELECT FROM part WHERE id = $1)';
      ALTER TABLE item ADD CHECK (has_part(id)))");
  source.Sql(R"(DO $$ BEGIN INSERT INTO item VALUES (0); FOR i IN 1..100 LOOP
      INSERT INTO part VALUES (i); INSERT INTO item VALUES (i); END LOOP; END $$)");
  EXPECT_THAT(CatchUp(), Names("narrowing down"));
  ExpectEqual();
}

TEST_F(ConflictTest, DeferredTriggerRunsAtTheEndOfItsSourceTransaction) {
  Attach(kItem);
  target.Sql(R"(
      CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
          IF EXISTS (SELECT FROM item WHERE id = 13) THEN RAISE 'unlucky'; END IF;
          RETURN NULL; END $$;
      CREATE CONSTRAINT TRIGGER veto AFTER INSERT ON item INITIALLY DEFERRED
          FOR EACH ROW EXECUTE FUNCTION veto();
      ALTER TABLE item ENABLE ALWAYS TRIGGER veto)");
  source.Sql(InsertItems(1, 1) + "TRUNCATE item; BEGIN;" + InsertItems(12, 13) +
             "DELETE FROM item WHERE id = 13; COMMIT;" + InsertItems(13, 14));
  EXPECT_THAT(CatchUp({}, 1), Names("unlucky", "committed at"));
  EXPECT_EQ(target.Sql("SELECT id FROM item"), "12");
}

TEST_F(ConflictTest, MissingRowsAreRecordedAndPassedOver) {
  Attach(kItem + InsertItems(1, 2000));
  target.Sql("DELETE FROM item WHERE id IN (7, 97) OR id > 1000");
  source.Sql(R"(UPDATE item SET origin = 'say "\hi"' WHERE id <= 50;
                DELETE FROM item WHERE id > 90)");
  EXPECT_THAT(CatchUp(), Names("pgbarge.conflicts"));
  EXPECT_EQ(target.Sql("SELECT count(*), count(*) FILTER (WHERE origin <> 'source') FROM item"),
            "89|49");
  EXPECT_EQ(target.Sql(R"(SELECT kind, table_name, key ->> 'id', lost_row ->> 'origin'
                          FROM pgbarge.conflicts ORDER BY commit_lsn, id LIMIT 2)"),
            "update_missing|item|7|say \"\\hi\"\ndelete_missing|item|97|");
  EXPECT_EQ(target.Sql("SELECT count(*), count(DISTINCT commit_lsn) FROM pgbarge.conflicts"),
            "1002|2");
}

TEST_F(ConflictTest, MissingColumnStopsWithTheSqlThatAddsIt) {
  Attach(kItem, {kNoDdl});
  source.Sql(R"(INSERT INTO item VALUES (1, 'a'); ALTER TABLE item ADD "Weight" numeric(5,1);
                INSERT INTO item VALUES (2, 'b', 5))");
  const std::string fix = R"(ALTER TABLE "public"."item" ADD COLUMN "Weight" numeric(5,1);)";
  EXPECT_THAT(CatchUp({}, 1), Names(fix));
  EXPECT_EQ(target.Sql("SELECT id FROM item"), "1");
  target.Sql(fix);
  CatchUp();
  ExpectEqual();
}

TEST_F(ConflictTest, MissingTableStopsAndResumes) {
  Attach(absl::StrCat("CREATE TABLE first (id int PRIMARY KEY);", kItem));
  target.Sql("DROP TABLE item");
  source.Sql(absl::StrCat("INSERT INTO first VALUES (1);", InsertItems(1, 5)));
  EXPECT_THAT(CatchUp({}, 1), Names("table \"public.item\" does not exist on the target"));
  EXPECT_EQ(target.Sql("TABLE first"), "1");
  target.Sql(kItem);
  CatchUp();
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::conflict_test
