// The errors for a table or column that the source sends and the target lacks, with the SQL that
// makes the target follow.
#ifndef PGBARGE_LIB_APPLY_PLAN_MISSING_OBJECTS_H_
#define PGBARGE_LIB_APPLY_PLAN_MISSING_OBJECTS_H_

#include <string>
#include <vector>

#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "lib/state/tables.h"

namespace pgbarge::apply {

// `known` is the target's record of the source's `table`, if it has one. It tells a table or column
// that was renamed from a new one.
absl::Status MissingTable(const catalog::TableName& name, const state::TableRecord* known,
                          const mapping::TableMapping& mapping = {});
absl::Status MissingColumns(pg::Connection& source, Oid table,
                            const std::vector<std::string>& columns, const catalog::Table& target,
                            const state::TableRecord* known, const mapping::TableMapping& mapping);

// Returns the statements that MissingColumns() suggests. Empty if the source no longer has one of
// the columns.
absl::StatusOr<std::string> MissingColumnsSql(pg::Connection& source, Oid table,
                                              const std::vector<std::string>& columns,
                                              const catalog::Table& target,
                                              const state::TableRecord* known,
                                              const mapping::TableMapping& mapping);

// Returns the statements that give a table another schema, another name or both.
std::string RenameTableSql(const catalog::TableName& from, const catalog::TableName& to);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_MISSING_OBJECTS_H_
