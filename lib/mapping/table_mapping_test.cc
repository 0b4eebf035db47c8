#include "lib/mapping/table_mapping.h"

#include "lib/base/testing.h"

namespace pgbarge::mapping {
namespace {

TEST(TableMappingTest, NamesAreNeitherFoldedNorSplitNorReordered) {
  const std::vector<catalog::TableName> tables = {
      {"z", "Orders"}, {"z", "orders"}, {"a.b", "c"}, {"a", "b.c"}, {"z", "Orders"}};
  EXPECT_EQ(TableMapping().TargetTables(tables), tables);
}

TEST(TableMappingTest, ColumnsPairByExactNameAndNotByPosition) {
  const catalog::Table target = {
      .name = {"public", "t"}, .columns = {{.name = "only_here"}, {.name = "Id"}, {.name = "id"}}};
  const TableMapping mapping;
  EXPECT_EQ(mapping.FindTargetColumn(target.name, "id", target), &target.columns[2]);
  EXPECT_EQ(mapping.FindTargetColumn(target.name, "Id", target), &target.columns[1]);
  EXPECT_EQ(mapping.FindTargetColumn(target.name, "ID", target), nullptr);
}

}  // namespace
}  // namespace pgbarge::mapping
