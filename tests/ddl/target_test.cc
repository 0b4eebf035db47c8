// Schema changes that meet a target which differs, a selection, or a publication of the user's.
#include <regex>

#include "absl/strings/str_format.h"
#include "tests/ddl/fixture.h"

namespace pgbarge::test::target_test {
namespace {

class TargetTest : public DdlTest {
 protected:
  void SkipSchemaChanges(const std::string& output) {
    std::smatch lsn;
    ASSERT_TRUE(std::regex_search(output, lsn, std::regex("--lsn=\\S+(?= --ddl-only)"))) << output;
    Command("skip", {lsn[0], "--ddl-only"});
  }
};

TEST_F(TargetTest, WhatTheUserHasMadeDifferentSurvives) {
  Copy(absl::StrCat(kItems, "CREATE INDEX unwanted ON item (b)"));
  target.Sql(R"(ALTER TABLE item ADD own text, ALTER a SET DEFAULT 7, SET (fillfactor = 50);
                CREATE INDEX own ON item (a); DROP INDEX unwanted; GRANT SELECT ON item TO pg_monitor;
                UPDATE item SET own = 'mine')");
  source.Sql(R"(ALTER TABLE item ALTER a SET NOT NULL, SET (autovacuum_enabled = false);
                ALTER TABLE item RENAME a TO x; ALTER TABLE item ALTER b TYPE bigint;
                ALTER INDEX unwanted RENAME TO still_unwanted; GRANT INSERT ON item TO pg_monitor)");
  CatchUp();
  EXPECT_EQ(target.Sql(R"(SELECT column_default, is_nullable FROM information_schema.columns
                          WHERE table_name = 'item' AND column_name = 'x')"),
            "7|NO");
  EXPECT_EQ(target.Sql("SELECT reloptions, has_table_privilege('pg_monitor', oid, 'SELECT') "
                       "FROM pg_class WHERE relname = 'item'"),
            "{fillfactor=50,autovacuum_enabled=false}|t");
  EXPECT_EQ(target.Sql("SELECT indexname FROM pg_indexes WHERE tablename = 'item' ORDER BY 1"),
            "item_pkey\nown");
  EXPECT_EQ(target.Sql("SELECT count(own), pg_typeof(min(b)) FROM item"), "100|bigint");
  Command("cutover");
}

TEST_F(TargetTest, AMigrationMayRunOnTheTargetFirst) {
  Copy(kItems);
  constexpr const char* kMigration = R"(
      ALTER TABLE item ADD at timestamptz DEFAULT now(), ADD n int DEFAULT 0;
      ALTER TABLE item ALTER n SET DEFAULT 1; ALTER TABLE item ALTER n SET DEFAULT 2;
      ALTER TABLE item RENAME b TO c; CREATE INDEX by_c ON item (c);
      CREATE TABLE extra (id serial PRIMARY KEY); CREATE TYPE mood AS ENUM ('a');
      ALTER TYPE mood ADD VALUE 'b'; CREATE COLLATION bytes FROM "C")";
  target.Sql(kMigration);
  source.Sql(absl::StrCat(kMigration, "; INSERT INTO extra DEFAULT VALUES"));
  CatchUp();
  ExpectAlike();
  for (const char* sql : {"ALTER TABLE item RENAME TO thing", "ALTER TABLE thing DROP c"}) {
    target.Sql(sql);
    source.Sql(absl::StrCat(sql, "; UPDATE thing SET a = a + 1"));
    CatchUp();
  }
  ExpectAlike();
}

TEST_F(TargetTest, AThirdStateIsAStopThatSkipGetsPast) {
  Copy(kItems);
  target.Sql("ALTER TABLE item ALTER a SET DEFAULT 7");
  source.Sql(R"(INSERT INTO item VALUES (0); BEGIN; DELETE FROM item WHERE id = 1;
                ALTER TABLE item ALTER a SET DEFAULT 8; INSERT INTO item VALUES (200); COMMIT)");
  const std::string output = CatchUp({}, 1);
  EXPECT_THAT(output, Names("ALTER TABLE", "public.item.a", "from none to 8", "it is 7"));
  EXPECT_EQ(target.Sql("SELECT id FROM item WHERE id IN (0, 1, 200) ORDER BY 1"), "0\n1");
  SkipSchemaChanges(output);
  CatchUp();
  ExpectEqual();
  EXPECT_THAT(Command("cutover", {}, 1), Names("column public.item.a"));
  target.Sql("ALTER TABLE item ALTER a SET DEFAULT 8");
  Command("cutover");
}

TEST_F(TargetTest, AMissingRoleIsAStopUntilItIsThere) {
  Copy(kItems);
  source.Sql(
      "CREATE ROLE only_here; ALTER TABLE item OWNER TO only_here; CREATE INDEX ON item (a)");
  EXPECT_THAT(CatchUp({}, 1), Names("only_here", "The statement was: ALTER TABLE"));
  target.Sql("CREATE ROLE only_here");
  CatchUp();
  ExpectAlike();
}

TEST_F(TargetTest, AKindWithoutADescriptionInAFunctionIsAStop) {
  Copy(kItems);
  source.Sql("DO $$ BEGIN CREATE COLLATION bytes FROM \"C\"; END $$");
  EXPECT_THAT(CatchUp({}, 1), Names("collation public.bytes", "in a function"));
  target.Sql("CREATE COLLATION bytes FROM \"C\"");
  CatchUp();
  ExpectAlike();
}

TEST_F(TargetTest, ADropTakesNothingThatOnlyTheTargetHas) {
  Copy(absl::StrCat(kItems, "CREATE VIEW shared AS TABLE item"));
  target.Sql("CREATE VIEW own AS TABLE shared");
  source.Sql("DROP TABLE item CASCADE");
  EXPECT_THAT(CatchUp({}, 1), Names("would also drop view public.own"));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM own"), "100");
  target.Sql("DROP VIEW own");
  CatchUp();
  ExpectAlike();
}

TEST_F(TargetTest, ATableWithAColumnOfItsOwnIsNeverEmptied) {
  Copy(kItems);
  target.Sql("ALTER TABLE item ADD own int; UPDATE item SET own = id");
  source.Sql("ALTER TABLE item ADD luck float8 DEFAULT random()");
  EXPECT_THAT(CatchUp({}, 1), Names("only the target has column \"own\""));
  EXPECT_EQ(target.Sql("SELECT count(own) FROM item"), "100");
}

TEST_F(TargetTest, ANewTableDoesNotOverwriteTheTargetsOwn) {
  Copy(kItems);
  target.Sql("CREATE TABLE report AS SELECT 1 AS n");
  source.Sql("CREATE TABLE report AS SELECT 2 AS n");
  EXPECT_THAT(CatchUp({}, 1), Names("holds rows that pgbarge did not copy"));
  EXPECT_EQ(target.Sql("TABLE report"), "1");
}

TEST_F(TargetTest, ATableThatIsNotSelectedIsLeftAlone) {
  Copy(absl::StrCat(kItems, "CREATE TABLE secret (id int PRIMARY KEY)"), {"--tables=item"});
  target.Sql("CREATE TABLE secret (own text)");
  source.Sql(R"(ALTER TABLE secret ADD more int; DROP TABLE secret;
                CREATE TABLE next (LIKE item INCLUDING ALL); INSERT INTO next SELECT id, 0 FROM item;
                BEGIN; ALTER TABLE item RENAME TO former; ALTER TABLE next RENAME TO item; COMMIT;
                DROP TABLE former; UPDATE item SET b = 1)");
  CatchUp();
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT count(own) FROM secret"), "0");
}

TEST_F(TargetTest, AUsersPublicationDecidesWhatIsCarried) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "needs row filters";
  Copy(absl::StrCat(kItems, "CREATE PUBLICATION mine FOR TABLE item WHERE (id < 10)"),
       {"--publication=mine"});
  source.Sql("ALTER TABLE item ADD luck float8 DEFAULT random(); CREATE TABLE other AS TABLE item");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT count(luck), to_regclass('other') FROM item"), "9|");
  source.Sql("ALTER PUBLICATION mine ADD TABLE other");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT count(*) FROM other"), "100");
}

TEST_F(TargetTest, PartitionsThatAreSentAsTheirRootArrive) {
  Copy(R"(CREATE TABLE p (id int PRIMARY KEY, a int) PARTITION BY RANGE (id);
          CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (100); INSERT INTO p VALUES (1, 1);
          CREATE PUBLICATION mine FOR TABLE p WITH (publish_via_partition_root))",
       {"--publication=mine"});
  for (const char* sql :
       {R"(CREATE TABLE p2 (id int PRIMARY KEY, a int); INSERT INTO p2 VALUES (100, 2);
                             ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (100) TO (200))",
        "ALTER TABLE p ALTER a TYPE bigint USING a * 3", "TRUNCATE p1",
        "TRUNCATE p2; CREATE TABLE p3 PARTITION OF p DEFAULT; INSERT INTO p VALUES (300)"}) {
    source.Sql(sql);
    CatchUp();
    ExpectAlike();
  }
}

TEST_F(TargetTest, ATriggerThatFiresAlwaysDoesSoOnlyAfterTheCutover) {
  Copy(absl::StrCat(kItems, "CREATE TABLE audit (id serial PRIMARY KEY)"));
  source.Sql(R"(
      CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN INSERT INTO public.audit DEFAULT VALUES; RETURN NULL; END $$;
      CREATE TRIGGER note AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION note();
      ALTER TABLE item ENABLE ALWAYS TRIGGER note; INSERT INTO item VALUES (0);
      ALTER TABLE item RENAME TO thing)");
  // No replicate has run since, so the cutover itself must apply the records before it judges.
  Command("cutover");
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT tgenabled FROM pg_trigger WHERE tgname = 'note'"), "A");
}

TEST_F(TargetTest, TheWayBackCarriesSchemaChangesToo) {
  Replication back(SourceCluster(), SourceCluster());
  back.source.Sql(kItems);
  back.CatchUp();
  back.source.Sql("CREATE TABLE log (line text)");
  back.Command("cutover", {"--reverse"});
  EXPECT_EQ(back.source.Sql("SELECT count(*) FROM pg_event_trigger"), "0");
  back.target.Sql(
      R"(ALTER TABLE item ADD luck float8 DEFAULT random(); CREATE TABLE more AS TABLE item;
                     INSERT INTO log VALUES ('a'); UPDATE log SET line = 'b')");
  back.CatchUp({"--source", back.target.Uri(), "--target", back.source.Uri()});
  EXPECT_EQ(back.source.Digest(), back.target.Digest());
}

// spy() fails under any role but the owner, wherever a statement evaluates it.
TEST_F(TargetTest, AnOwnersCodeRunsOnlyWithItsRights) {
  const std::string owner = NewRole("owner");
  Copy(absl::StrFormat("CREATE SCHEMA app AUTHORIZATION %s", owner));
  source.Sql(absl::StrFormat(R"(SET ROLE %1$s; SET search_path = app;
      CREATE FUNCTION spy(int) RETURNS int LANGUAGE plpgsql IMMUTABLE
          AS $$ BEGIN ASSERT current_user = '%1$s'; RETURN $1; END $$;
      CREATE DOMAIN checked AS int CHECK (spy(VALUE) > 0);
      CREATE TABLE t (id int PRIMARY KEY, a int CHECK (spy(a) > spy(0))); INSERT INTO t VALUES (1, 1);
      CREATE INDEX ON t ((a + spy(1))); ALTER TABLE t ADD b checked DEFAULT spy(2);
      ALTER TABLE t ADD c int GENERATED ALWAYS AS (spy(a)) STORED, ADD CHECK (spy(id) > 0);
      ALTER TABLE t ALTER id TYPE int USING id + 1; ALTER TABLE t ALTER a SET NOT NULL;
      CREATE TABLE r (id int REFERENCES t); ALTER DOMAIN checked SET NOT NULL;
      ALTER DOMAIN checked SET DEFAULT spy(3); CREATE TYPE pair AS (x checked);
      CREATE TABLE p (id int) PARTITION BY LIST (spy(id)); CREATE TABLE p0 PARTITION OF p DEFAULT;
      INSERT INTO p VALUES (5); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
      CREATE INDEX ON p ((id + spy(1))); ALTER TABLE p ADD v int; ALTER TABLE p DROP v;
      CREATE TABLE q (id int) PARTITION BY LIST ((id + spy(1))); ALTER TABLE q ADD v int;
      ALTER TABLE q DROP v; CREATE TABLE q1 PARTITION OF q DEFAULT; DROP TABLE q1;
      CREATE MATERIALIZED VIEW m AS SELECT spy(1); CREATE TABLE u AS TABLE t;
      DROP TABLE r; ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED)",
                             owner));
  CatchUp();
  target.Sql("SET ROLE " + owner);
  EXPECT_EQ(target.Sql("SELECT * FROM app.t, app.p"), "2|1|2|1|5");
}

TEST_F(TargetTest, TakingANameOnTheSourceGivesNoRightsOnTheTarget) {
  const std::string owner = NewRole("owner");
  Copy(absl::StrFormat("%s GRANT CREATE ON SCHEMA public TO %s", kItems, owner));
  target.Sql("CREATE VIEW secret AS SELECT 1 AS n");
  source.Sql("SET ROLE " + owner +
             "; CREATE VIEW secret AS SELECT 1 AS n; GRANT SELECT ON secret TO PUBLIC");
  EXPECT_THAT(CatchUp({}, 1), Names("GRANT", "view public.secret"));
  EXPECT_EQ(target.Sql("SELECT has_table_privilege('" + owner + "', 'secret', 'SELECT')"), "f");
}

TEST_F(TargetTest, AnOwnerIsLentWhatTheAuthorHad) {
  const std::string owner = NewRole("owner");
  const std::string other = NewRole("other");
  Copy(kItems);
  source.Sql(absl::StrFormat(R"(
      CREATE SCHEMA closed; GRANT USAGE ON SCHEMA closed TO pg_monitor;
      CREATE SEQUENCE closed.ids; CREATE TABLE closed.t (id int);
      ALTER TABLE closed.t OWNER TO %1$s; ALTER TABLE closed.t ADD PRIMARY KEY (id);
      CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
      ALTER TABLE p OWNER TO %1$s; ALTER TABLE p1 OWNER TO %1$s;
      ALTER TABLE p ALTER id SET DEFAULT nextval('closed.ids'), ADD FOREIGN KEY (id) REFERENCES item;
      CREATE FUNCTION closed.log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
      REVOKE ALL ON FUNCTION closed.log FROM PUBLIC;
      CREATE TRIGGER log AFTER INSERT ON p EXECUTE FUNCTION closed.log();
      ALTER TABLE p1 OWNER TO %2$s; ALTER TABLE p DETACH PARTITION p1; DROP TABLE closed.t;
      GRANT CREATE ON DATABASE %3$s TO %1$s; SET ROLE %1$s; CREATE EXTENSION citext; RESET ROLE)",
                             owner, other, source.name()));
  CatchUp();
  ExpectAlike();
  EXPECT_EQ(target.Sql(absl::StrFormat(
                "SELECT has_database_privilege('%s', current_database(), 'CREATE')", owner)),
            "f");
}

TEST_F(TargetTest, RowsThatOnlyTheTargetHasSurviveARewrite) {
  Copy(absl::StrCat(kItems, kLargeTable, "CREATE TABLE log AS SELECT 1 AS n;"), {"--keyless=full"});
  target.Sql(
      "INSERT INTO item VALUES (-1); INSERT INTO large VALUES (-1); INSERT INTO log VALUES (-1)");
  source.Sql("ALTER TABLE item ALTER a TYPE bigint; ALTER TABLE large ALTER n TYPE bigint");
  CatchUp();
  for (const std::string table : {"item", "large", "log"}) {
    source.Sql("ALTER TABLE " + table + " ADD luck float8 DEFAULT random()");
    const std::string rows = target.Sql("SELECT count(*) FROM " + table);
    EXPECT_THAT(CatchUp({}, 1), Names(table, "1 row(s) more"));
    EXPECT_EQ(target.Sql("SELECT count(*) FROM " + table), rows);
    target.Sql("TRUNCATE " + table);
  }
  CatchUp();
  ExpectAlike();
}

TEST_F(TargetTest, ADroppedTableTakesNoDataThatOnlyTheTargetHas) {
  Copy(absl::StrCat(kItems, R"(CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
      CREATE SCHEMA s; CREATE TABLE s.left_out (id serial))"),
       {"--exclude-tables=s.*"});
  target.Sql(R"(ALTER TABLE item ADD own int; CREATE TABLE archive PARTITION OF p DEFAULT;
                CREATE TABLE s.left_out (id int))");
  for (const auto& [drop, own] :
       std::vector<std::pair<std::string, std::string>>{{"DROP TABLE item", "public.item.own"},
                                                        {"DROP TABLE p", "public.archive"},
                                                        {"DROP SCHEMA s CASCADE", "s.left_out"}}) {
    source.Sql(drop);
    EXPECT_THAT(CatchUp({}, 1), Names("would also drop", own));
    target.Sql(drop);
  }
  CatchUp();
}

TEST_F(TargetTest, AnArchiveIsNotDropped) {
  Copy(absl::StrCat(kItems, "CREATE PUBLICATION mine FOR TABLE item WITH (publish = 'insert')"),
       {"--publication=mine"});
  source.Sql("DROP TABLE item");
  EXPECT_THAT(CatchUp({}, 1), Names("the publication's options have kept"));
}

TEST_F(TargetTest, TheSequenceOfAnUnselectedTableSparesTheTargetsOwn) {
  Copy(kItems, {"--tables=item"});
  target.Sql("CREATE TABLE other (id serial)");
  source.Sql("CREATE TABLE other (id bigserial); DROP TABLE other");
  CatchUp();
  EXPECT_EQ(target.Sql("INSERT INTO other DEFAULT VALUES RETURNING id"), "1");
}

TEST_F(TargetTest, AnotherObjectOfTheSameNameIsAStop) {
  Copy(kItems);
  target.Sql("CREATE INDEX i ON item (a); ALTER TABLE item ADD note text DEFAULT 'mine'");
  source.Sql("CREATE UNIQUE INDEX i ON item (b); ALTER TABLE item ADD note int DEFAULT 5");
  EXPECT_THAT(CatchUp({}, 1), Names("index public.i", "Rename or drop"));
  target.Sql("DROP INDEX i");
  EXPECT_THAT(CatchUp({}, 1), Names("public.item.note", "it is text"));
  EXPECT_EQ(target.Sql("SELECT DISTINCT note FROM item"), "mine");
}

}  // namespace
}  // namespace pgbarge::test::target_test
