// What no publication carries: large objects, unlogged tables, roles, settings, materialized views.
#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::whole_database_test {
namespace {

using ::testing::Not;

sandbox::Cluster& LogicalTarget() {
  static const auto cluster = NewTargetCluster({{"wal_level", "logical"}});
  return *cluster;
}

class WholeDatabaseTest : public ReplicationTest {
 protected:
  WholeDatabaseTest() : ReplicationTest(SourceCluster(), LogicalTarget()) {
    source.Sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
  }

  // Roles outlive a database, so each test has its own: "@" stands for their prefix.
  std::string Own(const std::string& text) const {
    return absl::StrReplaceAll(text, {{"@", source.name() + "_"}});
  }

  void ExpectSame(const std::string& query) { EXPECT_EQ(target.Sql(query), source.Sql(query)); }

  void ExpectSameLargeObjects() {
    ExpectSame(
        R"(SELECT oid, md5(lo_get(oid)), lomowner::regrole, obj_description(oid, 'pg_largeobject'),
                         ARRAY(SELECT unnest(coalesce(lomacl, acldefault('L', lomowner)))::text ORDER BY 1) FROM pg_largeobject_metadata ORDER BY 1)");
  }

  std::string Back(const std::string& command, int exit_code = 0) const {
    return Program({command, "--source", target.Uri(), "--target", source.Uri()}).Wait(exit_code);
  }
};

TEST_F(WholeDatabaseTest, LargeObjectsComeWithTheCopyAndOnlyChangedOnesWithTheCutover) {
  Both(Own(R"(CREATE ROLE @owner; CREATE ROLE "@Reader's")"));
  source.Sql(Own(R"(
      SELECT lo_from_bytea(g, textsend(repeat(g::text, g % 5))) FROM generate_series(1001, 1450) g;
      SELECT lo_from_bytea(4000000000, textsend(repeat('x', 2500000))), lo_put(lo_create(7), 3000000, 'sparse');
      ALTER LARGE OBJECT 7 OWNER TO @owner; GRANT SELECT ON LARGE OBJECT 7 TO "@Reader's" WITH GRANT OPTION;
      GRANT UPDATE ON LARGE OBJECT 1001 TO PUBLIC; COMMENT ON LARGE OBJECT 7 IS E'it''s \\ 100%')"));
  EXPECT_THAT(Command("check"),
              Names("note: while writes are stopped", "452 large object(s)", "0 blocker(s)"));
  CatchUp();
  ExpectSameLargeObjects();
  EXPECT_THAT(Command("verify"), Names("all are equal"));

  source.Sql(
      Own(R"(SELECT lo_put(4000000000, 2400000, 'y'), lo_unlink(1002), lo_from_bytea(9, 'new');
                    REVOKE SELECT ON LARGE OBJECT 7 FROM "@Reader's")"));
  EXPECT_THAT(Command("verify"), Names("has changed 4 large objects since the copy"));
  const std::string untouched = "SELECT xmin FROM pg_largeobject_metadata WHERE oid = 1449";
  const std::string before = target.Sql(untouched);
  EXPECT_THAT(Command("cutover"), Names("Sent 4 large objects"));
  ExpectSameLargeObjects();
  EXPECT_EQ(target.Sql(untouched), before);
}

TEST_F(WholeDatabaseTest, VerifyNamesLargeObjectsThatDiffer) {
  source.Sql("SELECT lo_from_bytea(g, 'a') FROM generate_series(1, 3) g");
  CatchUp();
  target.Sql("SELECT lo_put(1, 0, 'b'), lo_unlink(2), lo_create(4)");
  EXPECT_THAT(Command("verify", {}, 3), Names("pg_largeobject", "changed  (oid)=(1)",
                                              "missing  (oid)=(2)", "extra    (oid)=(4)"));
}

TEST_F(WholeDatabaseTest, WhatTheTargetHasOfItsOwnIsNeverOverwritten) {
  source.Sql(
      "SELECT lo_from_bytea(1, 'source'); CREATE UNLOGGED TABLE cache AS SELECT 'source' AS k");
  target.Sql("SELECT lo_from_bytea(1, 'mine'), lo_from_bytea(2, 'mine')");
  CatchUp();
  target.Sql("INSERT INTO cache VALUES ('mine')");
  EXPECT_THAT(Command("cutover", {}, 1),
              Names("--accept-missing=large_objects", "\"public.cache\"", "never overwritten"));
  Command("cutover", {"--accept-missing=large_objects,unlogged_table"});
  EXPECT_EQ(target.Sql("SELECT encode(lo_get(1) || lo_get(2), 'escape'), k FROM cache"),
            "minemine|mine");
}

TEST_F(WholeDatabaseTest, ASecondCutoverKeepsWhatTheApplicationHasWrittenSince) {
  source.Sql("SELECT lo_from_bytea(1, 'old'); CREATE UNLOGGED TABLE queue AS SELECT 1 AS job");
  CatchUp();
  Command("cutover");
  target.Sql("SELECT lo_put(1, 0, 'new'); DELETE FROM queue");
  Command("cutover");
  EXPECT_EQ(target.Sql("SELECT encode(lo_get(1), 'escape'), (SELECT count(*) FROM queue)"),
            "new|0");
}

TEST_F(WholeDatabaseTest, UnloggedTablesAreCopiedFencedAndBroughtBack) {
  source.Sql(R"(
      CREATE UNLOGGED TABLE session (id serial PRIMARY KEY, t int REFERENCES t, at timestamptz DEFAULT now(), twice int GENERATED ALWAYS AS (2 * t) STORED);
      INSERT INTO session (t) SELECT 1 FROM generate_series(1, 20000); CREATE UNLOGGED TABLE nothing ();
      SELECT lo_from_bytea(1, 'old'), lo_from_bytea(2, 'old'))");
  CatchUp();
  Command("cutover", {"--reverse"});
  ExpectEqual();
  EXPECT_THAT(source.Connect().Run("DELETE FROM session").message(), Names("has moved it"));
  target.Sql(
      "DELETE FROM session WHERE id > 5; INSERT INTO session (t) VALUES (1); SELECT lo_put(1, 0, "
      "'new'), lo_unlink(2)");
  Back("cutover");
  ExpectEqual();
  ExpectSameLargeObjects();
}

TEST_F(WholeDatabaseTest, AnUnloggedTableCanBeLeftOut) {
  source.Sql("CREATE UNLOGGED TABLE big AS SELECT 1; CREATE UNLOGGED TABLE small AS SELECT 2");
  CatchUp();
  Command("cutover", {"--accept-missing=unlogged_table:big"});
  EXPECT_EQ(target.Sql("TABLE big UNION ALL TABLE small"), "2");
}

TEST_F(WholeDatabaseTest, ASelectionOfTablesTakesNoLargeObjectsOrSettings) {
  source.Sql("SELECT lo_create(1)");
  source.SetDefault("work_mem = '7MB'");
  CatchUp({"--tables=t"});
  EXPECT_THAT(Command("cutover", {}, 1), Names("large objects", "work_mem"));
  EXPECT_EQ(target.Sql("TABLE pg_largeobject_metadata"), "");
}

TEST_F(WholeDatabaseTest, SettingsAreCarriedButNeverReplacedOrShown) {
  Both(Own("CREATE ROLE @app"));
  source.Sql(Own("ALTER ROLE @app IN DATABASE ") + source.name() + " SET statement_timeout = '3s'");
  for (const char* setting : {R"(search_path = "$user", "a b", public)",
                              "app.secret = 'it''s s3cret'", "work_mem = '7MB'"})
    source.SetDefault(setting);
  target.SetDefault("work_mem = '9MB'");
  std::string output = Command("check");
  EXPECT_THAT(output, ::testing::AllOf(Names("work_mem"), Not(Names("search_path"))));
  output += CatchUp();
  source.SetDefault("\"DateStyle\" = 'SQL, DMY'");
  output += Command("cutover", {}, 1) + Command("cutover", {"--accept-missing=work_mem"});
  EXPECT_THAT(output, Not(Names("s3cret")));
  ExpectSame(
      R"(SELECT setrole::regrole, setting FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting
                WHERE datname = current_database() AND setting !~ '^work_mem' ORDER BY 2)");
  EXPECT_EQ(Must(target.Connect().Execute("SHOW work_mem")).front().Text(0), "9MB");
}

TEST_F(WholeDatabaseTest, RolesAreCreatedAndNoneIsAltered) {
  source.Sql(Own(R"(
      CREATE ROLE @owner; CREATE ROLE @there CONNECTION LIMIT 3; CREATE ROLE @admins CREATEDB ROLE @there;
      CREATE ROLE "@App" LOGIN NOINHERIT PASSWORD 'pa55word' VALID UNTIL '2099-01-01' CONNECTION LIMIT 9 IN ROLE @owner, pg_monitor;
      ALTER ROLE "@App" SET search_path = a, "B"; ALTER TABLE t OWNER TO @owner; GRANT SELECT ON t TO "@App")"));
  target.Sql(Own("CREATE ROLE @there; CREATE ROLE @admins"));
  EXPECT_THAT(Command("check", {}, 1), Names(Own("@owner"), "--roles"));
  std::string output = Command("check", {"--roles"});
  EXPECT_THAT(output, Names(Own("\"@there\" is a member of \"@admins\" only on the source")));
  EXPECT_EQ(target.Sql(Own("SELECT to_regrole('@owner')")), "");
  output += CatchUp({"--roles"});
  EXPECT_THAT(output, Not(Names("SCRAM-SHA")));
  ExpectSame(Own(
      R"(SELECT rolcanlogin, rolinherit, rolconnlimit, rolpassword, rolvaliduntil, pg_has_role(oid, '@owner', 'MEMBER'),
                           pg_has_role(oid, 'pg_monitor', 'MEMBER'), (SELECT setconfig FROM pg_db_role_setting WHERE setrole = r.oid)
                    FROM pg_authid r WHERE rolname = '@App')"));
  EXPECT_EQ(target.Sql(Own("SELECT rolconnlimit, pg_has_role(oid, '@admins', 'MEMBER') FROM "
                           "pg_roles WHERE rolname = '@there'")),
            "-1|f");
  // The flag is remembered.
  source.Sql(Own("CREATE ROLE @late; GRANT SELECT ON t TO @late"));
  CatchUp();
  EXPECT_EQ(target.Sql(Own("SELECT has_table_privilege('@late', 't', 'SELECT')")), "t");
}

TEST_F(WholeDatabaseTest, ViewsAreFilledAfterTheCopyInTheOrderInWhichTheyAreRead) {
  source.Sql(R"(
      CREATE FUNCTION counted() RETURNS bigint LANGUAGE plpgsql STABLE AS 'BEGIN RETURN (TABLE public.total); END';
      CREATE MATERIALIZED VIEW total AS SELECT 0::bigint; CREATE MATERIALIZED VIEW board AS SELECT counted();
      DROP MATERIALIZED VIEW total; CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM t;
      CREATE MATERIALIZED VIEW unfilled AS SELECT 1 WITH NO DATA;
      CREATE TABLE log (id serial PRIMARY KEY);
      CREATE FUNCTION log() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.log DEFAULT VALUES; END';
      CREATE EVENT TRIGGER log ON ddl_command_end EXECUTE FUNCTION log())");
  CatchUp();
  EXPECT_EQ(target.Sql("TABLE board"), "1");
  source.Sql("INSERT INTO t VALUES (2)");
  Command("cutover");
  EXPECT_EQ(target
                .Sql("SELECT * FROM board, pg_matviews m WHERE matviewname = 'unfilled' AND NOT "
                     "ispopulated")
                .substr(0, 2),
            "2|");
  ExpectEqual();
  Command("drop");
}

TEST_F(WholeDatabaseTest, AViewOverForcedRowSecurityGetsTheRowsThatItsOwnerSees) {
  Both(Own("CREATE ROLE @owner"));
  source.Sql(Own(
      R"(INSERT INTO t VALUES (2); CREATE POLICY odd ON t USING (id % 2 = 1); CREATE MATERIALIZED VIEW seen AS TABLE t;
                    ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY, OWNER TO @owner;
                    ALTER TABLE seen OWNER TO @owner; SET row_security = on; REFRESH MATERIALIZED VIEW seen)"));
  CatchUp();
  Command("cutover");
  EXPECT_EQ(target.Sql("TABLE seen"), "1");
}

TEST_F(WholeDatabaseTest, ChangesHaveAnOriginAndTheirOwnCommitTime) {
  CatchUp();
  target.Sql("SELECT pg_create_logical_replication_slot('echo', 'test_decoding')");
  const auto replicate = Follow({"--writers=2"});
  for (const char* id : {"2", "3"}) {
    source.Sql(absl::StrCat("INSERT INTO t SELECT ", id, " * 10000 + generate_series(1, 5000)"));
    WaitUntilApplied(*replicate);
  }
  const auto changes = [&](const char* option) {
    return absl::StrCat(
        " FROM pg_logical_slot_peek_changes('echo', NULL, NULL, 'skip-empty-xacts', '1', '", option,
        "', '1')");
  };
  EXPECT_EQ(
      target.Sql("SELECT count(*)" + changes("only-local") + " WHERE data ~ '^table public.t:'"),
      "0");
  EXPECT_EQ(target.Sql("SELECT count(*) = count(DISTINCT substring(data FROM 'at .*')), "
                       "bool_and(data !~ 'at 2000')" +
                       changes("include-timestamp") + " WHERE data ~ '^COMMIT'"),
            "t|t");
  replicate->Signal(SIGKILL, 128 + SIGKILL);
  target.WaitForRow(
      "SELECT FROM pg_stat_activity WHERE datname = current_database() HAVING count(*) = 1");
  Command("drop");
  EXPECT_EQ(target.Sql("TABLE pg_replication_origin"), "");
}

}  // namespace
}  // namespace pgbarge::test::whole_database_test
