// DDL that is not carried, and that leaves the two schemas alike, and the rows different.
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::ddl_drift_test {
namespace {

using ::testing::Not;

constexpr const char* kSchema = R"(
    CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'A', 'B'))";

class DdlDriftTest : public ReplicationTest {
 protected:
  void ExpectFound(const std::string& table) {
    EXPECT_THAT(Command("status"), Names(table, "does not carry"));
    EXPECT_THAT(Command("cutover", {}, 1), Names(table, "rows differ"));
  }
};

struct Alteration {
  const char* name;
  const char* sql;
};

class AlteredOnOneEndTest : public DdlDriftTest,
                            public ::testing::WithParamInterface<std::tuple<Alteration, bool>> {};

TEST_P(AlteredOnOneEndTest, IsFoundUntilTheOtherFollows) {
  const auto& [alteration, on_source] = GetParam();
  source.Sql(kSchema);
  CatchUp({kNoDdl});
  (on_source ? source : target).Sql(alteration.sql);
  ExpectFound("public.t");
  (on_source ? target : source).Sql(alteration.sql);
  Command("cutover");
}

INSTANTIATE_TEST_SUITE_P(
    , AlteredOnOneEndTest,
    ::testing::Combine(
        ::testing::Values(Alteration{"Rewritten", "ALTER TABLE t ALTER a TYPE text USING lower(a)"},
                          Alteration{"MadeAgain", "ALTER TABLE t DROP b; ALTER TABLE t ADD b text"},
                          Alteration{"Swapped",
                                     R"(ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a;
                                     ALTER TABLE t RENAME c TO b)"}),
        ::testing::Bool()),
    [](const auto& info) {
      return absl::StrCat(std::get<Alteration>(info.param).name,
                          std::get<bool>(info.param) ? "OnTheSource" : "OnTheTarget");
    });

TEST_F(DdlDriftTest, ALaterColumnThatIsMadeAgainIsFound) {
  Attach(kSchema, {kNoDdl});
  Both("ALTER TABLE t ADD c text");
  source.Sql("UPDATE t SET c = 'C'");
  CatchUp();
  source.Sql("ALTER TABLE t DROP c; ALTER TABLE t ADD c text");
  ExpectFound("public.t");
}

TEST_F(DdlDriftTest, AFieldThatIsMadeAgainIsFoundAtAnyDepth) {
  Attach(R"(CREATE TYPE address AS (city text, zip text); CREATE DOMAIN addresses AS address[];
            CREATE TABLE t (id int PRIMARY KEY, a addresses);
            INSERT INTO t VALUES (1, ARRAY[('X', '123')::address]))",
         {kNoDdl});
  source.Sql("ALTER TYPE address DROP ATTRIBUTE zip; ALTER TYPE address ADD ATTRIBUTE zip text");
  ExpectFound("public.t");
}

TEST_F(DdlDriftTest, ALabelThatIsUsedAgainIsFound) {
  Attach("CREATE TYPE stage AS ENUM ('done'); CREATE TABLE t (id int PRIMARY KEY, s stage)",
         {kNoDdl});
  Both("ALTER TYPE stage ADD VALUE 'new' BEFORE 'done'");
  EXPECT_THAT(Command("status"), Not(Names("does not carry")));
  constexpr const char* kReuse =
      "ALTER TYPE stage RENAME VALUE 'done' TO 'archived'; ALTER TYPE stage ADD VALUE 'done'";
  source.Sql(kReuse);
  source.Sql("INSERT INTO t VALUES (1, 'done')");
  CatchUp();
  target.Sql(kReuse);
  ExpectFound("public.t");
}

TEST_F(DdlDriftTest, ValuesThatTheTargetHasInventedAreFound) {
  Attach(kSchema);
  source.Sql("ALTER TABLE t ADD u uuid; ALTER TABLE t ALTER u SET DEFAULT gen_random_uuid()");
  target.Sql("ALTER TABLE t ADD u uuid DEFAULT gen_random_uuid()");
  ExpectFound("public.t");
}

TEST_F(DdlDriftTest, AColumnThatIsOnlyAddedOrOnlyDroppedRaisesNone) {
  source.Sql(kSchema);
  source.Sql("CREATE TABLE u (LIKE t INCLUDING ALL)");
  CatchUp();
  Both("ALTER TABLE t ADD c int; ALTER TABLE u DROP b");
  target.Sql("VACUUM FULL pg_attribute");
  EXPECT_THAT(Command("cutover"), Not(Names("comparing")));
}

class StrayPartitionTest : public DdlDriftTest, public ::testing::WithParamInterface<bool> {};

TEST_P(StrayPartitionTest, IsFoundAtAnyDepth) {
  source.Sql(absl::StrCat(R"(
      CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
      CREATE TABLE tree_branch PARTITION OF tree DEFAULT PARTITION BY RANGE (id);
      CREATE TABLE tree_leaf PARTITION OF tree_branch DEFAULT;
      CREATE PUBLICATION pgbarge FOR TABLE tree WITH (publish_via_partition_root = )",
                          GetParam() ? "on)" : "off)"));
  CatchUp({kNoDdl});
  source.Sql("ALTER TABLE tree DETACH PARTITION tree_branch");
  source.Sql("INSERT INTO tree_leaf VALUES (1)");
  source.Sql("ALTER TABLE tree ATTACH PARTITION tree_branch DEFAULT");
  ExpectFound("public.tree");
}

INSTANTIATE_TEST_SUITE_P(ViaRoot, StrayPartitionTest, ::testing::Bool());

TEST_F(DdlDriftTest, RowsFromWhileATableWasInAnotherSchemaAreFound) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "schemas are published from 15";
  source.Sql(kSchema);
  source.Sql("CREATE SCHEMA aside; CREATE PUBLICATION pgbarge FOR TABLES IN SCHEMA public");
  CatchUp({kNoDdl});
  source.Sql("ALTER TABLE t SET SCHEMA aside");
  source.Sql("INSERT INTO aside.t VALUES (2)");
  source.Sql("ALTER TABLE aside.t SET SCHEMA public");
  ExpectFound("public.t");
}

TEST_F(DdlDriftTest, RowsFromWhileATableWasUnloggedAreFound) {
  source.Sql(kSchema);
  source.Sql("CREATE PUBLICATION pgbarge FOR ALL TABLES");
  CatchUp({kNoDdl});
  source.Sql("ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (2); ALTER TABLE t SET LOGGED");
  ExpectFound("public.t");
}

}  // namespace
}  // namespace pgbarge::test::ddl_drift_test
