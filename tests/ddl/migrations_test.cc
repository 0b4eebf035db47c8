// Each file in migrations/ has the sections "-- schema" and "-- before", which the first start
// copies, and "-- changes". The target must end up with the source's rows and schema.
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/ddl/fixture.h"
#include "tests/harness/files.h"

namespace pgbarge::test::migrations_test {
namespace {

std::vector<std::string> MigrationNames() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator("tests/ddl/migrations")) {
    names.push_back(file.path().stem());
  }
  absl::c_sort(names);
  return names;
}

class MigrationTest : public DdlTest, public ::testing::WithParamInterface<std::string> {};

TEST_P(MigrationTest, Arrives) {
  const std::pair<std::string, std::string> sections =
      absl::StrSplit(ReadFile("tests/ddl/migrations/" + GetParam() + ".sql"), "-- changes\n");
  Copy(sections.first);
  source.Sql(sections.second + "; RESET ALL");
  CatchUp();
  ExpectAlike();
  EXPECT_THAT(Command("status"), ::testing::Not(Names("does not match")));
}

INSTANTIATE_TEST_SUITE_P(, MigrationTest, ::testing::ValuesIn(MigrationNames()),
                         [](const auto& info) {
                           return absl::StrReplaceAll(info.param, {{"-", "_"}});
                         });

using CommandTest = DdlTest;

TEST_F(CommandTest, OneQueryMayMixSchemaChangesRowsAndTransactions) {
  Copy(kItems);
  Must(source.Connect().Run(R"(
      CREATE TABLE a (id int PRIMARY KEY, s text DEFAULT '; DROP TABLE item; --');
      INSERT INTO a (id) VALUES (1); CREATE COLLATION bytes FROM "C"; COMMIT;
      BEGIN; ALTER TABLE a ADD undone int; ROLLBACK;
      CREATE FUNCTION one() RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT 1; END;
      UPDATE item SET a = a + one())"));
  CatchUp();
  ExpectAlike();
  Command("cutover");
}

TEST_F(CommandTest, ANewEnumMayGrowAndBeUsedInItsTransaction) {
  if (std::min(source.Connect().server_version(), target.Connect().server_version()) < 170000) {
    GTEST_SKIP() << "needs PostgreSQL 17 on both ends";
  }
  Copy(kItems);
  source.Sql(
      R"(BEGIN; UPDATE item SET a = 0; CREATE TYPE e AS ENUM ('a'); ALTER TYPE e ADD VALUE 'b';
                CREATE TABLE t (e e DEFAULT 'b'); COMMIT)");
  CatchUp();
  ExpectAlike();
}

TEST_F(CommandTest, FeaturesOfPostgres18Arrive) {
  if (source.Connect().server_version() < 180000 || target.Connect().server_version() < 180000) {
    GTEST_SKIP() << "needs PostgreSQL 18 on both ends";
  }
  Copy(kItems);
  source.Sql(R"(
      ALTER TABLE item ADD twice int GENERATED ALWAYS AS (a * 2), ADD sum int GENERATED ALWAYS AS (a + b) STORED;
      ALTER TABLE item ALTER sum SET EXPRESSION AS (a - b);
      INSERT INTO item VALUES (0, NULL, 1);
      ALTER TABLE item ADD CONSTRAINT has_a NOT NULL a NOT VALID;
      UPDATE item SET a = 0 WHERE id = 0;
      ALTER TABLE item VALIDATE CONSTRAINT has_a;
      ALTER TABLE item RENAME CONSTRAINT has_a TO needs_a;
      CREATE TABLE child (item int REFERENCES item NOT ENFORCED, CHECK (item > 0) NOT ENFORCED);
      ALTER TABLE child ALTER CONSTRAINT child_item_fkey ENFORCED;
      CREATE TABLE late (id int, twice int GENERATED ALWAYS AS (id * 2));
      INSERT INTO late VALUES (1); UPDATE late SET id = 2;
      ALTER TABLE late ADD PRIMARY KEY (id); UPDATE late SET id = 3)");
  CatchUp();
  ExpectAlike();
  EXPECT_EQ(target.Sql("SELECT convalidated FROM pg_constraint WHERE conname = 'needs_a'"), "t");
}

}  // namespace
}  // namespace pgbarge::test::migrations_test
