// What production databases hold, moved by the role of the migration guide, which is no superuser.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::real_database_test {
namespace {

using ::testing::Not;

class RealDatabaseTest : public ReplicationTest {
 protected:
  void SetUp() override {
    if (std::min(source.Connect().server_version(), target.Connect().server_version()) < 150000) {
      GTEST_SKIP() << "PostgreSQL 14 needs a superuser";
    }
    for (Database* side : {&source, &target}) {
      side->Sql(Own(
          absl::StrCat("CREATE ROLE @owner; CREATE ROLE @mover LOGIN REPLICATION PASSWORD 'x' IN "
                       "ROLE @owner, pg_read_all_stats;",
                       "GRANT SET ON PARAMETER session_replication_role TO @mover; ALTER DATABASE ",
                       side->name(), " OWNER TO @owner")));
    }
    AsOwner("CREATE TABLE t (id serial PRIMARY KEY, n int); INSERT INTO t (n) VALUES (0), (0)");
  }

  // Roles outlive a database, so each test has its own: "@" stands for their prefix.
  std::string Own(const std::string& text) const {
    return absl::StrReplaceAll(text, {{"@", source.name() + "_"}});
  }
  void AsOwner(const std::string& sql) {
    source.Sql(Own("SET ROLE @owner;" + sql + "; RESET ROLE"));
  }

  std::string Move(const std::string& command, const Flags& flags = {}, int exit_code = 0) const {
    const std::string login = Own("?user=@mover&password=x");
    return Command(
        command, With({"--source", source.Uri() + login, "--target", target.Uri() + login}, flags),
        exit_code);
  }
  std::string Copy(const Flags& flags = {}, int exit_code = 0) const {
    return Move("replicate", With({"--endpos=now"}, flags), exit_code);
  }

  void Finish() {
    Copy();
    Move("verify");
    Move("cutover");
    ExpectEqual();
    Move("drop");
  }

  void ExpectSame(const std::string& query) { EXPECT_EQ(target.Sql(query), source.Sql(query)); }

  // An extension that only an administrator owns, with a table of its own rows and the user's.
  // Writing table `priced` looks there, as PostGIS does in spatial_ref_sys.
  static void AddExtension(Database& side) {
    side.Sql(R"(
        CREATE EXTENSION tcn; CREATE TABLE currency (code text PRIMARY KEY); INSERT INTO currency VALUES ('EUR');
        GRANT SELECT ON currency TO PUBLIC;
        CREATE FUNCTION is_known(text) RETURNS bool RETURN EXISTS (SELECT FROM public.currency WHERE code = $1);
        ALTER EXTENSION tcn ADD TABLE currency; ALTER EXTENSION tcn ADD FUNCTION is_known;
        UPDATE pg_extension SET extconfig = ARRAY['currency'::regclass::oid], extcondition = '{"WHERE code <> ''EUR''"}' WHERE extname = 'tcn')");
  }
  void AddPrices() {
    source.Sql("INSERT INTO currency VALUES ('XTS')");
    AsOwner(R"(CREATE TABLE priced (id int PRIMARY KEY, code text CHECK (is_known(code)));
               INSERT INTO priced SELECT g, 'XTS' FROM generate_series(1, 5000) g)");
  }
};

TEST_F(RealDatabaseTest, ExtensionsTableWithoutRowsOfTheUsersTakesNoPrivilege) {
  for (Database* side : {&source, &target}) AddExtension(*side);
  EXPECT_THAT(Move("check") + Copy(), Not(Names("currency")));
  Finish();
}

TEST_F(RealDatabaseTest, ExtensionsTableIsFilledFirstAndAgainAtTheCutover) {
  for (Database* side : {&source, &target}) AddExtension(*side);
  AddPrices();
  EXPECT_THAT(Move("check", {}, 1),
              ::testing::AllOf(Names("GRANT SELECT, INSERT, DELETE ON public.currency"),
                               Not(Names("GRANT postgres"))));
  target.Sql(Own("GRANT INSERT, DELETE ON currency TO @mover"));
  Copy();
  source.Sql("INSERT INTO currency VALUES ('XXX')");
  Finish();
}

TEST_F(RealDatabaseTest, PublishedTableOfAnExtensionIsCopiedBeforeTheOthers) {
  for (Database* side : {&source, &target}) AddExtension(*side);
  AddPrices();
  CatchUp({"--jobs=1"});
  ExpectEqual();
}

TEST_F(RealDatabaseTest, AnExtensionCanBeLeftOutAndItsOwnerNeedNotExist) {
  source.Sql(Own(
      R"(CREATE ROLE @host SUPERUSER; SET ROLE @host; CREATE EXTENSION pg_trgm; CREATE EXTENSION pageinspect; RESET ROLE)"));
  AsOwner("CREATE VIEW pages AS SELECT get_raw_page('t', 0)");
  EXPECT_THAT(Move("check", {}, 1),
              ::testing::AllOf(Names("--exclude-extensions=pageinspect"), Not(Names("host"))));
  EXPECT_THAT(Move("check", {"--exclude-extensions=pageinspekt"}, 1),
              Names("has no extension \"pageinspekt\""));
  EXPECT_THAT(Copy({"--exclude-extensions= PageInspect ,"}),
              Names("left out", "view public.pages"));
  EXPECT_THAT(Copy({"--exclude-extensions=pg_trgm"}, 1),
              Names("was set up with --exclude-extensions"));
  Finish();
  EXPECT_EQ(target.Sql("SELECT extname FROM pg_extension ORDER BY 1"), "pg_trgm\nplpgsql");
}

TEST_F(RealDatabaseTest, AnExcludedExtensionTakesItsTablesAlongButNoneOfTheUsers) {
  AddExtension(source);
  AddPrices();
  EXPECT_THAT(Command("check", {"--exclude-extensions=tcn"}, 1),
              Names("public.priced", "excluded"));
  const Flags flags = {"--exclude-extensions=tcn", "--exclude-tables=priced"};
  CatchUp(flags);
  CatchUp(flags);
  CatchUp({flags[1]});
  Command("cutover");
  EXPECT_EQ(target.Sql("SELECT to_regclass('currency'), count(*) FROM t"), "|2");
}

TEST_F(RealDatabaseTest, GrantThatAGranteeHasPassedOnKeepsItsGrantor) {
  Both(Own("CREATE ROLE @lead; CREATE ROLE @analyst"));
  AsOwner(
      "GRANT SELECT ON t TO @lead WITH GRANT OPTION; SET ROLE @lead; GRANT SELECT ON t TO "
      "@analyst");
  EXPECT_THAT(Move("check", {}, 1), Names(Own("@lead")));
  target.Sql(Own("GRANT @lead TO @mover"));
  Copy();
  ExpectSame("SELECT replace(relacl::text, 'm/', '/') FROM pg_class WHERE relname = 't'");
}

TEST_F(RealDatabaseTest, EventTriggerIsLeftForASuperuserAndHoldsUpOnlyTheCutover) {
  AsOwner(
      "CREATE FUNCTION reload() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY api; END'");
  const std::string trigger =
      "CREATE EVENT TRIGGER reload ON ddl_command_end EXECUTE FUNCTION reload()";
  source.Sql(trigger + "; COMMENT ON EVENT TRIGGER reload IS 'for the API'");
  EXPECT_THAT(Move("check"), Names("event trigger reload is not copied", "superuser"));
  Copy();
  EXPECT_THAT(Move("cutover", {}, 1), Names("--accept-missing=event_trigger_missing"));
  target.Sql(trigger);
  Finish();
}

TEST_F(RealDatabaseTest, CheckTriesTheLastStatementOfALargeSchema) {
  AsOwner(
      "DO $$ BEGIN FOR i IN 1..300 LOOP EXECUTE format('CREATE TABLE a%s (id int PRIMARY KEY)', "
      "i); END LOOP; END $$");
  Both(Own("CREATE ROLE @lead"));
  AsOwner(
      "GRANT SELECT ON t TO @lead WITH GRANT OPTION; SET ROLE @lead; GRANT SELECT ON t TO PUBLIC");
  EXPECT_THAT(Move("check", {}, 1), Names(Own("@lead")));
  Copy({}, 1);
  EXPECT_EQ(Traces(), "");
}

TEST_F(RealDatabaseTest, TableWhoseOwnerMayOnlyInsert) {
  AsOwner(
      R"(CREATE TABLE line (id int PRIMARY KEY REFERENCES t); REVOKE ALL ON t FROM @owner; GRANT SELECT, INSERT ON t TO @owner)");
  const std::string privileges = "SELECT relacl FROM pg_class WHERE relname = 't'";
  const std::string before = source.Sql(privileges);
  Copy();
  EXPECT_EQ(target.Sql(privileges), before);
  source.Sql("UPDATE t SET n = 1; TRUNCATE t, line; INSERT INTO t DEFAULT VALUES");
  Finish();
  EXPECT_EQ(source.Sql(privileges), before);
  EXPECT_EQ(target.Sql(privileges), before);
}

TEST_F(RealDatabaseTest, ValuesThatBreakADomainsNotValidConstraintStillArrive) {
  AsOwner(
      R"(CREATE DOMAIN zip AS text; CREATE TABLE home (id int PRIMARY KEY, z zip, zs zip[], n int);
             INSERT INTO home VALUES (1, 'old', '{old}', 0);
             ALTER DOMAIN zip ADD CONSTRAINT digits CHECK (VALUE ~ '^[0-9]+$') NOT VALID)");
  Copy();
  source.Sql("UPDATE home SET n = 1; INSERT INTO home SELECT 2, z, zs, n FROM home");
  Finish();
  ExpectSame(
      "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE contypid = "
      "'zip'::regtype");
}

TEST_F(RealDatabaseTest, ConstraintThatWasSetAsideFollowsTheSourceOrComesBackAtDrop) {
  source.Sql(
      R"(CREATE DOMAIN zip AS text; CREATE TABLE home (id int PRIMARY KEY, z zip); INSERT INTO home VALUES (1, 'old');
                ALTER DOMAIN zip ADD CONSTRAINT digits CHECK (VALUE ~ '^[0-9]+$') NOT VALID)");
  CatchUp();
  source.Sql("UPDATE home SET id = 2");
  CatchUp();
  source.Sql("UPDATE home SET z = '1'; ALTER DOMAIN zip VALIDATE CONSTRAINT digits");
  CatchUp();
  Command("drop");
  EXPECT_EQ(target.Sql("SELECT conname FROM pg_constraint WHERE contypid = 'zip'::regtype"),
            "digits");
}

TEST_F(RealDatabaseTest, ConstraintThatOnlyTheTargetHasIsNotSetAside) {
  AsOwner("CREATE DOMAIN zip AS text; CREATE TABLE home (z zip PRIMARY KEY)");
  Copy();
  target.Sql("ALTER DOMAIN zip ADD CHECK (VALUE <> 'no') NOT VALID");
  source.Sql("INSERT INTO home VALUES ('no')");
  EXPECT_THAT(Copy({}, 1), Names("zip_check"));
}

TEST_F(RealDatabaseTest, CopyMakesDoWithFewerConnectionsThanJobs) {
  AsOwner(
      "DO $$ BEGIN FOR i IN 1..12 LOOP EXECUTE format('CREATE TABLE a%s AS SELECT "
      "generate_series(1, 20000) AS id; "
      "ALTER TABLE a%1$s ADD PRIMARY KEY (id)', i); END LOOP; END $$");
  Both(Own("ALTER ROLE @mover CONNECTION LIMIT 6"));
  EXPECT_THAT(Copy({"--jobs=12"}), Names("fewer connections"));
  ExpectEqual();
}

TEST_F(RealDatabaseTest, CopyWithNoConnectionToSpareStops) {
  target.Sql(Own("ALTER ROLE @mover CONNECTION LIMIT 2"));
  EXPECT_THAT(Copy({}, 1), Names("too many connections", "has failed 8 times", "--jobs"));
}

TEST_F(RealDatabaseTest, ForeignPartitionThatCannotBeReachedHoldsNothingUp) {
  source.Sql(R"(
      CREATE EXTENSION postgres_fdw; CREATE SERVER archive FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '/nowhere');
      CREATE USER MAPPING FOR PUBLIC SERVER archive; CREATE TABLE sale (year int) PARTITION BY RANGE (year);
      CREATE TABLE sale_now PARTITION OF sale (PRIMARY KEY (year)) FOR VALUES FROM (2020) TO (2100);
      CREATE FOREIGN TABLE sale_old PARTITION OF sale FOR VALUES FROM (0) TO (2020) SERVER archive; INSERT INTO sale VALUES (2024))");
  EXPECT_THAT(CatchUp(), ::testing::AllOf(Names("table public.sale is not analyzed"),
                                          Not(Names("reconnecting"))));
  Command("cutover");
  ExpectEqual();
}

TEST_F(RealDatabaseTest, RolesWithoutASuperuser) {
  target.Sql(Own("ALTER ROLE @mover CREATEROLE"));
  source.Sql(
      Own("CREATE ROLE @billing LOGIN PASSWORD 'y' BYPASSRLS ROLE @mover; GRANT CREATE ON SCHEMA "
          "public TO @billing; ALTER TABLE t OWNER TO @billing"));
  const Flags flags = {"--roles"};
  EXPECT_THAT(Move("check", flags), Names("without a password", "without BYPASSRLS"));
  Copy(flags);
  ExpectSame("SELECT relowner::regrole FROM pg_class WHERE relname = 't'");
  Finish();
}

}  // namespace
}  // namespace pgbarge::test::real_database_test
