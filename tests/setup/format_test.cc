// Each file in formats/ is schema pgbarge as it was stored in a released format. They never change.

#include "tests/harness/files.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::format_test {
namespace {

class FormatTest : public ReplicationTest, public ::testing::WithParamInterface<int> {
 protected:
  FormatTest() {
    Attach("CREATE TABLE t (id int PRIMARY KEY)");
    const std::string schema = ReadFile(absl::StrCat("tests/setup/formats/", GetParam(), ".sql"));
    // The files take what depends on the source from "live".
    target.Sql("ALTER SCHEMA pgbarge RENAME TO live;" + schema + "DROP SCHEMA live CASCADE");
    source.Sql("INSERT INTO t VALUES (1)");
  }

  std::string Version() { return target.Sql("SELECT version FROM pgbarge.version"); }
};

TEST_P(FormatTest, IsMigratedWhole) {
  Command("check");
  Command("status");
  EXPECT_THAT(Command("verify", {}, 3), Names("not applied yet"));
  EXPECT_EQ(Version(), std::to_string(GetParam()));
  CatchUp();
  EXPECT_GT(std::stoi(Version()), GetParam());
  EXPECT_EQ(target.Sql("SELECT t.id, kind, resolution, key FROM t, pgbarge.conflicts"),
            R"(1|delete_missing|skipped|{"id" : "7"})");

  source.Sql("ALTER PUBLICATION pgbarge DROP TABLE t; ALTER PUBLICATION pgbarge ADD TABLE t");
  EXPECT_THAT(CatchUp({}, 1), Names("was put back"));
}

TEST_P(FormatTest, IsCutOver) {
  Command("cutover");
  EXPECT_EQ(target.Sql("TABLE t"), "1");
  EXPECT_EQ(target.Sql("SELECT obj_description('t'::regclass)"), "stored");
}

TEST_P(FormatTest, IsDropped) {
  EXPECT_THAT(Command("drop"), Names("dropped slot", "dropped publication", "kept 1 row"));
  EXPECT_EQ(Traces(), "schema");
}

INSTANTIATE_TEST_SUITE_P(, FormatTest, ::testing::Values(4));

}  // namespace
}  // namespace pgbarge::test::format_test
