// Builds queries for the target rows that a new row would conflict with, through a unique or
// exclusion constraint. Does no I/O.
//
// Each query selects the conflicting row's `oid` (tableoid) and `tid` (ctid), and the constraint's
// `name`, once for each violated constraint. A conflict raises no error.
#ifndef PGBARGE_LIB_APPLY_SQL_FIND_CONFLICT_H_
#define PGBARGE_LIB_APPLY_SQL_FIND_CONFLICT_H_

#include <string>

#include "absl/types/span.h"
#include "lib/apply/sql/row_parameters.h"
#include "lib/catalog/constraints.h"

namespace pgbarge::apply {

// Both select the `oid`, the `tid` and the constraint's `name`, once for each constraint that a row
// conflicts through.

// Returns a subquery for the conflicts of the outer query's row `fresh`, which must have all of the
// table's columns.
std::string ConflictsWithRowSql(absl::Span<const catalog::Constraint> constraints);

// Returns a subquery for the conflicts of the row that the outer query's change `v` would write.
// Deferrable constraints are left out. With `replaces_own_row`, `v` must come from WithCtidSql() in
// find_row.h, and the row that it replaces does not count.
std::string ConflictsWithChangeSql(const RowParameters& rows, bool replaces_own_row);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_FIND_CONFLICT_H_
