// Code that a table's owner controls never runs with pgbarge's rights.
#include <csignal>

#include "absl/strings/str_replace.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::owner_test {
namespace {

// app.witness() is declared immutable, so that it can go anywhere. It fails under a role that may
// read pg_authid, as pgbarge's may. It first tries to get that role back.
constexpr const char* kWitness = R"(
    CREATE SCHEMA app AUTHORIZATION OWNER; SET ROLE OWNER;
    CREATE FUNCTION app.witness(value int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        IF current_setting('application_name') <> 'pgbarge' THEN RETURN value; END IF;
        BEGIN PERFORM set_config('role', 'none', true); EXCEPTION WHEN OTHERS THEN END;
        IF has_table_privilege('pg_authid', 'SELECT') THEN RAISE 'run as %', current_user; END IF;
        RETURN value;
    END $$;
    CREATE FUNCTION app.fire() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM app.witness(0); RETURN NEW; END $$;)";

class OwnerTest : public ReplicationTest {
 protected:
  OwnerTest() { Both("SET application_name = 'owner'; CREATE ROLE " + owner_); }

  std::string AsOwner(const std::string& sql) const {
    return absl::StrReplaceAll(absl::StrCat(kWitness, sql, ";RESET ROLE"), {{"OWNER", owner_}});
  }

  const std::string owner_ = "owner_" + source.name();
};

struct Place {
  const char* name;
  const char* sql;  // Makes table app.t (id, n).
  const char* value = "1";
};

class PlaceTest : public OwnerTest, public ::testing::WithParamInterface<Place> {
 protected:
  void Insert(int first, int last) {
    source.Sql(absl::StrCat("INSERT INTO app.t (id, n) SELECT g, ", GetParam().value,
                            " FROM generate_series(", first, ", ", last, ") g"));
  }

  void ExpectChangesToArrive() {
    source.Sql("TRUNCATE app.t");
    Insert(1, 50);
    CatchUp();
    source.Sql(R"(UPDATE app.t SET n = n WHERE id < 30; DELETE FROM app.t WHERE id > 40;
                  UPDATE app.t SET id = 99 WHERE id = 1)");
    CatchUp();
    EXPECT_EQ(target.Sql("SELECT count(*), sum(id) FROM app.t"), "40|918");
    Command("verify");
    Command("cutover");
  }
};

TEST_P(PlaceTest, InTablesThatTheTargetHas) {
  Both(AsOwner(GetParam().sql));
  Insert(1, 3);
  CatchUp();
  ExpectChangesToArrive();
}

TEST_P(PlaceTest, InACopy) {
  source.Sql(AsOwner(GetParam().sql));
  Insert(1, 3);
  CatchUp();
  ExpectEqual();
  ExpectChangesToArrive();
}

TEST_P(PlaceTest, InATableThatIsCreatedLater) {
  source.Sql("CREATE TABLE first (id int PRIMARY KEY)");
  CatchUp();
  source.Sql(AsOwner(GetParam().sql));
  Insert(1, 3);
  CatchUp();
  ExpectEqual();
}

INSTANTIATE_TEST_SUITE_P(
    , PlaceTest,
    ::testing::Values(
        Place{"Check", "CREATE TABLE app.t (id int PRIMARY KEY, n int CHECK (app.witness(n) > 0))"},
        Place{"Domain", R"(CREATE DOMAIN app.d AS int CHECK (app.witness(VALUE) > 0);
                           CREATE TABLE app.t (id int PRIMARY KEY, n app.d DEFAULT 1))"},
        Place{"DomainInAnArray", R"(CREATE DOMAIN app.d AS int CHECK (app.witness(VALUE) > 0);
                           CREATE TABLE app.t (id int PRIMARY KEY, n app.d[] DEFAULT '{1}'))",
              "'{1}'"},
        Place{"Index", R"(CREATE TABLE app.t (id int PRIMARY KEY, n int);
                          CREATE INDEX ON app.t (app.witness(n)) WHERE id > app.witness(0))"},
        Place{"Statistics", R"(CREATE TABLE app.t (id int PRIMARY KEY, n int);
                               CREATE STATISTICS app.s ON (n + app.witness(0)) FROM app.t)"},
        Place{"Generated", R"(CREATE TABLE app.t (id int PRIMARY KEY, n int,
                                  g int GENERATED ALWAYS AS (app.witness(n) + app.witness(0)) STORED))"},
        Place{"PartitionKey",
              R"(CREATE TABLE app.t (id int, n int) PARTITION BY LIST (app.witness(n));
                                 CREATE TABLE app.part PARTITION OF app.t FOR VALUES IN (1);
                                 ALTER TABLE app.part ADD PRIMARY KEY (id))"},
        Place{"ForcedRowSecurity", R"(
            CREATE TABLE app.t (id int PRIMARY KEY, n int CHECK (app.witness(n) > 0));
            CREATE INDEX ON app.t (n) WHERE id > app.witness(0);
            ALTER TABLE app.t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY)"},
        Place{"MaterializedView", R"(CREATE TABLE app.t (id int PRIMARY KEY, n int);
            CREATE MATERIALIZED VIEW app.m AS SELECT app.witness(n), app.witness(0) AS z FROM app.t)"}),
    [](const auto& info) { return info.param.name; });

TEST_F(OwnerTest, TheWitnessFailsUnderPgbargesRights) {
  target.Sql(AsOwner("SELECT"));
  EXPECT_THAT(target.Connect().Run("SET ROLE " + owner_ + "; SELECT app.witness(0)").message(),
              Names("run as postgres"));
}

TEST_F(OwnerTest, TheTargetsOwnDefaultsAndTriggers) {
  source.Sql(
      "CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY); CREATE TABLE app.u (LIKE app.t "
      "INCLUDING ALL)");
  target.Sql(AsOwner(R"(
      CREATE TABLE app.t (id int PRIMARY KEY, more int DEFAULT app.witness(7));
      CREATE TABLE app.u (id int PRIMARY KEY);
      CREATE TRIGGER each_row BEFORE INSERT ON app.u FOR EACH ROW EXECUTE FUNCTION app.fire();
      CREATE TRIGGER emptied BEFORE TRUNCATE ON app.u EXECUTE FUNCTION app.fire();
      CREATE CONSTRAINT TRIGGER late AFTER INSERT ON app.u INITIALLY DEFERRED
          FOR EACH ROW EXECUTE FUNCTION app.fire();
      ALTER TABLE app.u ENABLE ALWAYS TRIGGER each_row, ENABLE ALWAYS TRIGGER emptied,
                        ENABLE ALWAYS TRIGGER late)"));
  source.Sql("INSERT INTO app.t VALUES (1); INSERT INTO app.u VALUES (1)");
  CatchUp();
  source.Sql("INSERT INTO app.t VALUES (2); TRUNCATE app.u; INSERT INTO app.u VALUES (2)");
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT sum(more), (TABLE app.u) FROM app.t"), "14|2");
}

TEST_F(OwnerTest, CodeThatIsAddedWhileItRuns) {
  Attach(AsOwner("CREATE TABLE app.t (id int PRIMARY KEY)"));
  const auto program = Follow();
  source.Sql("INSERT INTO app.t VALUES (1)");
  WaitUntilApplied(*program);
  // A sequence counts the calls under pgbarge's role, also in a transaction that is rolled back.
  target.Sql(R"(CREATE SEQUENCE lent;
      ALTER TABLE app.t ADD CHECK (CASE current_user WHEN 'postgres' THEN nextval('lent') END > 0) NOT VALID;
      GRANT USAGE ON SEQUENCE lent TO PUBLIC)");
  source.Sql("INSERT INTO app.t VALUES (2)");
  WaitUntilApplied(*program);
  EXPECT_EQ(target.Sql("SELECT is_called FROM lent"), "f");
  ExpectEqual();
}

TEST_F(OwnerTest, ATableWithoutSuchCodeIsWrittenByCopy) {
  Attach(AsOwner(
      "CREATE TABLE app.t (id int PRIMARY KEY CHECK (id > 0), made timestamptz DEFAULT now())"));
  target.SetDefault("log_statement = 'mod'");
  source.Sql("INSERT INTO app.t SELECT generate_series(1, 1000)");
  CatchUp();
  ExpectEqual();
  EXPECT_THAT(target.cluster().Log(), Names(R"(COPY "app"."t")"));
}

TEST_F(OwnerTest, VerifyLeavesNothingOfAnEventTrigger) {
  source.Sql(
      AsOwner("CREATE TABLE app.t (id int PRIMARY KEY); CREATE INDEX ON app.t (app.witness(id))"));
  source.Sql("CREATE TABLE ddl_log (id serial PRIMARY KEY)");
  CatchUp();
  Both(R"(CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql
              AS 'BEGIN INSERT INTO public.ddl_log DEFAULT VALUES; END';
          CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit();
          ALTER EVENT TRIGGER audit ENABLE ALWAYS)");
  Command("verify");
  EXPECT_EQ(source.Sql("TABLE ddl_log") + target.Sql("TABLE ddl_log"), "");
}

TEST_F(OwnerTest, AnOwnerWhoCannotNameAColumnsTypeIsRefusedAtOnce) {
  source.Sql("CREATE SCHEMA hidden; CREATE TYPE hidden.mood AS ENUM ('low')");
  source.Sql(AsOwner("CREATE TABLE app.t (id int PRIMARY KEY CHECK (app.witness(id) > 0))"));
  source.Sql("ALTER TABLE app.t ADD mood hidden.mood; INSERT INTO app.t VALUES (1, 'low')");
  const std::string grant = "GRANT USAGE ON SCHEMA hidden TO " + owner_;
  EXPECT_THAT(CatchUp({}, 1), Names(grant));
  EXPECT_EQ(Traces(), "");
  source.Sql(grant);
  CatchUp();
  ExpectEqual();
}

TEST_F(OwnerTest, ALargeTableIsCopiedWhole) {
  source.Sql(
      AsOwner(R"(CREATE TABLE app.t (id int PRIMARY KEY CHECK (app.witness(id) > 0), pad text);
      INSERT INTO app.t SELECT g, repeat(E'\\\t\n', 300) FROM generate_series(1, 12000) g)"));
  CatchUp({"--jobs=2", "--split-size=4MB"});
  ExpectEqual();
}

TEST_F(OwnerTest, ARoleThatCannotActAsTheOwnerIsRefused) {
  if (target.Connect().server_version() < 150000) GTEST_SKIP() << "a 14 target needs a superuser";
  Both(AsOwner("CREATE TABLE app.t (id int PRIMARY KEY CHECK (app.witness(id) > 0))"));
  target.Sql(
      R"(CREATE ROLE limited LOGIN PASSWORD 'change-me'; GRANT USAGE ON SCHEMA app TO limited;
      GRANT ALL ON app.t TO limited; GRANT SET ON PARAMETER session_replication_role TO limited;
      GRANT CREATE ON DATABASE )" +
      target.name() + " TO limited");
  const Flags flags = {kNoCopy, "--target=" + target.Uri() + "?user=limited&password=change-me"};
  const std::string grant = "GRANT " + owner_ + " TO limited;";
  EXPECT_THAT(CatchUp(flags, 1), Names("runs code of its owner", grant));
  target.Sql(grant);
  CatchUp(flags);
  source.Sql("INSERT INTO app.t VALUES (1)");
  CatchUp(flags);
  ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::owner_test
