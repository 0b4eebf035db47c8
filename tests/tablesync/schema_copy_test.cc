#include "absl/strings/str_replace.h"
#include "tests/harness/files.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::schema_copy_test {
namespace {

using ::testing::Not;

// Uses none of the code that copies, and reads the same in all versions.
constexpr const char* kDescription = R"(
    WITH ours AS (SELECT oid FROM pg_namespace WHERE nspname !~ '^(pg_|pgbarge|information)'),
    relations AS (SELECT * FROM pg_class WHERE relnamespace IN (TABLE ours))
    SELECT line FROM (
        SELECT concat_ws(' ', oid::regclass, relkind, relowner::regrole, relreplident, reloptions,
                         relpersistence, relrowsecurity, relispartition, obj_description(oid),
                         regexp_replace(relacl::text, '(arwdDxt)m', '\1', 'g'))
        FROM relations
        UNION ALL SELECT concat_ws(' ', attrelid::regclass, attname, attacl, attidentity,
                                   attnotnull, col_description(attrelid, attnum))
        FROM pg_attribute WHERE attrelid IN (SELECT oid FROM relations) AND attnum > 0
        UNION ALL SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
        WHERE adrelid IN (SELECT oid FROM relations)
        UNION ALL SELECT pg_get_indexdef(indexrelid) || indisvalid FROM pg_index
        WHERE indrelid IN (SELECT oid FROM relations)
        UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid), obj_description(oid))
        FROM pg_constraint WHERE connamespace IN (TABLE ours) AND contype <> 'n'
        UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT rulename FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM relations)
        UNION ALL SELECT concat_ws(' ', oid::regprocedure, proowner::regrole, proacl, prosrc)
        FROM pg_proc WHERE pronamespace IN (TABLE ours) AND oid::regprocedure::text !~ 'citext'
        UNION ALL SELECT typname FROM pg_type WHERE typnamespace IN (TABLE ours)
        UNION ALL SELECT concat_ws(' ', nspname, nspowner::regrole, nspacl, obj_description(oid))
        FROM pg_namespace WHERE oid IN (TABLE ours) AND nspname <> 'public'
        UNION ALL SELECT obj_description(2200, 'pg_namespace')
        UNION ALL SELECT concat(usename, umoptions) FROM pg_user_mappings
        UNION ALL SELECT polname FROM pg_policy
        UNION ALL SELECT stxname FROM pg_statistic_ext
        UNION ALL SELECT oprname FROM pg_operator WHERE oprname = '###'
        UNION ALL SELECT regexp_replace(defaclacl::text, '(arwdDxt)m', '\1') FROM pg_default_acl
    ) lines (line) ORDER BY line COLLATE "C")";

class SchemaCopyTest : public ReplicationTest {
 protected:
  // Roles outlive a database, so each test has its own.
  std::string Named(const std::string& text) const {
    return absl::StrReplaceAll(text, {{"owner_role", "owner_" + source.name()},
                                      {"reader_role", "reader_" + source.name()}});
  }

  void CreateRichSchema(bool with_roles_on_target = true) {
    const std::string roles = Named("CREATE ROLE owner_role; CREATE ROLE reader_role");
    source.Sql(roles);
    if (with_roles_on_target) target.Sql(roles);
    std::string sql = Named(ReadFile("tests/tablesync/rich_schema.sql"));
    const int source_version = source.Connect().server_version();
    // From PostgreSQL 17, an index is built without the search path.
    if (source_version >= 170000 || target.Connect().server_version() >= 170000) {
      sql = absl::StrReplaceAll(sql, {{"twice(twice(", "public.twice(public.twice("}});
    }
    // Before 15, pg_dump leaves this out.
    if (source_version < 150000) {
      sql = absl::StrReplaceAll(sql, {{"COMMENT ON SCHEMA public IS 'ours';", ""}});
    }
    Must(source.Connect().Run(sql));
  }

  void ExpectNothingLeft() {
    EXPECT_EQ(Traces(), "");
    EXPECT_EQ(target.Sql("SELECT relname FROM pg_class WHERE relnamespace = 2200"), "");
  }
};

TEST_F(SchemaCopyTest, CopiesEveryKindOfObject) {
  CreateRichSchema();
  Command("check");
  ExpectNothingLeft();
  EXPECT_THAT(CatchUp(), Names("copied 7 table(s): 36 rows", "foreign keys", "total"));
  ExpectEqual();
  EXPECT_EQ(target.Sql(kDescription), source.Sql(kDescription));
  EXPECT_EQ(target.Sql(Named("SELECT has_schema_privilege('reader_role', 'public', 'CREATE')")),
            "t");
  EXPECT_EQ(target.Sql("SELECT reltuples FROM pg_class WHERE relname IN ('person', 'event') "
                       "ORDER BY 1"),
            "2\n30");
  Command("verify");
  EXPECT_THAT(Command("cutover"), Not(Names("lacks")));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM ages"), "2");
}

TEST_F(SchemaCopyTest, MissingRolesBlockUnlessOwnersAndGrantsAreLeftOut) {
  CreateRichSchema(/*with_roles_on_target=*/false);
  source.Sql("DROP POLICY own ON person; DROP SERVER afar CASCADE");
  EXPECT_THAT(CatchUp({}, 1), Names(Named("CREATE ROLE owner_role"), Named("reader_role")));
  EXPECT_THAT(CatchUp({"--no-owner"}, 1), Names(Named("reader_role")));
  ExpectNothingLeft();
  CatchUp({"--no-owner", "--no-acl"});
  // The choice is remembered.
  source.Sql(
      Named("CREATE TABLE later (id int PRIMARY KEY); GRANT ALL ON later TO reader_role;"
            "ALTER TABLE later OWNER TO owner_role; INSERT INTO later VALUES (1)"));
  CatchUp();
  ExpectEqual();
  Command("cutover");
}

TEST_F(SchemaCopyTest, LeavesOutWhatNeedsAnUnselectedTable) {
  CreateRichSchema();
  EXPECT_THAT(CatchUp({"--tables=event,derived"}),
              Names("left out", "view public.by_key", "event_person_fkey"));
  EXPECT_EQ(target.Sql(R"(SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class
                          WHERE relnamespace = 2200 AND relkind IN ('r', 'p', 'v', 'm', 'S'))"),
            "base derived event event_low event_low_0 event_rest person_id_seq ticket");
  EXPECT_EQ(target.Sql("SELECT (SELECT count(*) FROM event), count(*), twice(2) FROM base"),
            "30|1|4");
  Command("verify");
  Command("cutover");
}

TEST_F(SchemaCopyTest, KeepsWhatTheTargetHas) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v int DEFAULT 1); CREATE INDEX ON t (v);
      INSERT INTO t VALUES (1, 2); CREATE FUNCTION f() RETURNS int RETURN 1;
      CREATE VIEW seen AS SELECT id, f() FROM t)");
  target.Sql(R"(CREATE TABLE t (extra text DEFAULT 'x', v numeric, id bigint PRIMARY KEY);
      CREATE FUNCTION f() RETURNS int RETURN 2)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT * FROM t, seen"), "x|2|1|1|2");
  EXPECT_EQ(target.Sql("SELECT count(*) FROM pg_indexes WHERE tablename = 't'"), "1");
  Command("verify");
  EXPECT_THAT(Command("cutover"), Names("lacks", "index public.t_v_idx"));
}

TEST_F(SchemaCopyTest, AStatementThatTheTargetRejectsLeavesNothing) {
  source.Sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)");
  target.Sql("CREATE DOMAIN b AS int");
  EXPECT_THAT(Command("check", {"--json"}, 1), Names("schema_rejected"));
  EXPECT_THAT(CatchUp({}, 1), Names("table public.b", "already exists"));
  ExpectNothingLeft();
}

TEST_F(SchemaCopyTest, NamesAPgDumpThatIsNone) {
  source.Sql("CREATE TABLE t (id int PRIMARY KEY)");
  EXPECT_THAT(CatchUp({"--pg-dump=/bin/true"}, 1), Names("/bin/true", "--pg-dump"));
  ExpectNothingLeft();
}

TEST_F(SchemaCopyTest, KeepsBackslashesFromASourceWithOldStrings) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v text DEFAULT 'a\b'))");
  source.SetDefault("standard_conforming_strings = off");
  CatchUp();
  EXPECT_EQ(target.Sql("INSERT INTO t VALUES (1) RETURNING v"), R"(a\b)");
}

TEST_F(SchemaCopyTest, OrphansLeaveAForeignKeyNotValid) {
  source.Sql(R"(CREATE TABLE parent (id int PRIMARY KEY);
      CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
      SET session_replication_role = replica; INSERT INTO child VALUES (1, 7))");
  EXPECT_THAT(CatchUp(), Names("child_parent_fkey", "NOT VALID"));
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT convalidated FROM pg_constraint WHERE contype = 'f'"), "f");
  EXPECT_THAT(Command("status"), Names("child_parent_fkey", "VALIDATE"));
}

TEST_F(SchemaCopyTest, ATriggerThatAlwaysFiresWaitsForTheCutover) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE audit (id int);
      CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
      BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END $$;
      CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION audit();
      ALTER TABLE t ENABLE ALWAYS TRIGGER audit; INSERT INTO t VALUES (1))");
  CatchUp({"--keyless=full"});
  source.Sql("INSERT INTO t VALUES (2)");
  EXPECT_THAT(Command("cutover"), Not(Names("lacks")));
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT tgenabled FROM pg_trigger WHERE tgname = 'audit'"), "A");
  // The switch is called off.
  source.Sql("DROP SCHEMA pgbarge_fence CASCADE; INSERT INTO t VALUES (3)");
  EXPECT_THAT(CatchUp({}, 1), Names("public.t", "a second time"));
  target.Sql("ALTER TABLE t ENABLE TRIGGER audit");
  CatchUp();
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::schema_copy_test
