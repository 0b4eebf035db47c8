// Which table and column on the target receive the rows of a table and column on the source.
#ifndef PGBARGE_LIB_MAPPING_TABLE_MAPPING_H_
#define PGBARGE_LIB_MAPPING_TABLE_MAPPING_H_

#include <string>
#include <vector>

#include "lib/catalog/tables.h"

namespace pgbarge::mapping {

// Maps the source's table and column names to the target's. Every name maps to itself. Code that
// pairs a source table or column with the target's asks this class instead of comparing names, so
// that this is the only place that knows the rule. A value type that does no I/O.
class TableMapping {
 public:
  // The name of the target table that receives the rows of source table `table`.
  catalog::TableName TargetTable(const catalog::TableName& table) const { return table; }

  // TargetTable() of each of the source's `tables`, in the same order.
  std::vector<catalog::TableName> TargetTables(std::vector<catalog::TableName> tables) const {
    for (catalog::TableName& table : tables) table = TargetTable(table);
    return tables;
  }

  // The name of the target column that receives `column` of the given source table.
  std::string TargetColumn(const catalog::TableName& /*table*/, const std::string& column) const {
    return column;
  }

  // The column of `target` that receives `column` of source table `table`, or null if `target`
  // lacks it. `target` describes TargetTable(table), and the result points into it.
  const catalog::Column* FindTargetColumn(const catalog::TableName& table,
                                          const std::string& column,
                                          const catalog::Table& target) const {
    return target.FindColumn(TargetColumn(table, column));
  }
};

}  // namespace pgbarge::mapping

#endif  // PGBARGE_LIB_MAPPING_TABLE_MAPPING_H_
