#include "lib/mapping/table_mapping.h"

#include "lib/base/testing.h"
#include "lib/mapping/target_sql.h"

namespace pgbarge::mapping {
namespace {

using catalog::TableName;
using ::testing::HasSubstr;

TableMapping MappingOf(const Flags& flags) {
  TableMapping mapping = Must(TableMapping::Make(flags));
  mapping.Learn({.search_path = {"public"},
                 .tables = {{"public", "users"}, {"public", "t"}},
                 .extension_members = {{"public", "citext"}},
                 .tables_of_parts = {{{"public", "users_id_seq"}, {"public", "users"}}}});
  return mapping;
}

TEST(TableMappingTest, NamesAreNeitherFoldedNorSplitNorReordered) {
  const std::vector<TableName> tables = {
      {"z", "Orders"}, {"z", "orders"}, {"a.b", "c"}, {"a", "b.c"}, {"z", "Orders"}};
  EXPECT_EQ(TableMapping().TargetTables(tables), tables);
}

TEST(TableMappingTest, ATablesRuleGoesBeforeItsSchemas) {
  const TableMapping mapping = MappingOf(
      {.renamed_schemas = {R"(Public = "New.1")"}, .renamed_tables = {"users=crm.people"}});
  EXPECT_EQ(mapping.TargetTable({"public", "t"}), (TableName{"New.1", "t"}));
  EXPECT_EQ(mapping.TargetTable({"public", "users"}), (TableName{"crm", "people"}));
  EXPECT_EQ(mapping.TargetTable({"other", "users"}), (TableName{"other", "users"}));
  EXPECT_EQ(mapping.TargetName({"public", "users_id_seq"}), (TableName{"crm", "people_id_seq"}));
  EXPECT_EQ(mapping.TargetName({"public", "citext"}), (TableName{"public", "citext"}));
}

TEST(TableMappingTest, AMalformedValueNamesItsFlag) {
  for (const char* argument : {"--rename-schema=a", "--rename-schema=a=", "--rename-table=a.b",
                               "--where=id > 0", "--where=t:", "--shared-by=site"}) {
    const std::string flag(argument, std::string(argument).find('='));
    EXPECT_THAT(std::string(TableMapping::Make(FromArguments({argument})).status().message()),
                HasSubstr(flag))
        << argument;
  }
}

TEST(TableMappingTest, ASharesValueStaysText) {
  EXPECT_THAT(MappingOf({.shared_by = {"t: site='o''neil'"}}).OwnRowsSql({"public", "t"}),
              HasSubstr("o''neil"));
  EXPECT_EQ(MappingOf({.shared_by = {"t: site=1"}}).OwnRowsSql({"public", "users"}), "");
}

TEST(TargetSqlTest, RewritesNamesAndNotStrings) {
  const TableMapping mapping = MappingOf({.renamed_schemas = {"public=b"}});
  const std::string sql = TargetSql(mapping,
                                    "ALTER TABLE public.t ADD a public.citext DEFAULT 'public.x' "
                                    "|| $$public.y$$ || nextval('public.s'::regclass)");
  EXPECT_THAT(
      sql,
      ::testing::ContainsRegex(
          R"(TABLE "?b"?\."?t"? ADD a public.citext DEFAULT 'public.x' .. ..public.y.. .. nextval\(E?'"?b"?\."?s"?')"));
}

}  // namespace
}  // namespace pgbarge::mapping
