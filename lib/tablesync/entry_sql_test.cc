#include "lib/tablesync/entry_sql.h"

#include "lib/base/testing.h"

namespace pgbarge::tablesync {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(EntrySqlTest, OnlyARealNotNullConstraintIsMoved) {
  const TocEntry table = {.type = "TABLE", .schema = "s", .tag = "t", .sql = R"(CREATE TABLE s.t (
    a text DEFAULT '
    NOT NULL a
',
    CONSTRAINT "x, y" NOT NULL b
);)"};
  EXPECT_THAT(CreateSql(table, 170000, false),
              AllOf(HasSubstr("'\n    NOT NULL a\n'"), HasSubstr(R"("s"."t" ALTER b SET NOT NULL)"),
                    Not(HasSubstr("ALTER a")), Not(HasSubstr("x, y"))));
  EXPECT_THAT(CreateSql(table, 180000, false), HasSubstr(table.sql));
}

TEST(EntrySqlTest, OnlyTheMaintainPrivilegeIsLeftOut) {
  const TocEntry grants = {.type = "ACL", .sql = R"(GRANT MAINTAIN ON TABLE s.t TO a;
GRANT SELECT,MAINTAIN ON TABLE s."GRANT MAINTAIN ON " TO b;)"};
  EXPECT_THAT(CreateSql(grants, 160000, false),
              AllOf(HasSubstr(R"(GRANT SELECT ON TABLE s."GRANT MAINTAIN ON " TO b;)"),
                    Not(HasSubstr("TO a"))));
}

TEST(EntrySqlTest, ALiteralDoesNotEnableATrigger) {
  const std::string create =
      "CREATE TRIGGER a AFTER INSERT ON t EXECUTE FUNCTION f(' ENABLE ALWAYS ');";
  EXPECT_FALSE(FiresDuringReplication({.type = "TRIGGER", .sql = create}));
  EXPECT_TRUE(FiresDuringReplication(
      {.type = "TRIGGER", .sql = create + "ALTER TABLE t ENABLE ALWAYS TRIGGER a;"}));
}

}  // namespace
}  // namespace pgbarge::tablesync
