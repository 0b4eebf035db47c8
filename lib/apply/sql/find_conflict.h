// The SQL that finds the rows with which a row cannot coexist, and raises no error. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_SQL_FIND_CONFLICT_H_
#define PGBARGE_LIB_APPLY_SQL_FIND_CONFLICT_H_

#include <string>

#include "absl/types/span.h"
#include "lib/apply/sql/row_parameters.h"
#include "lib/catalog/constraints.h"

namespace pgbarge::apply {

// Both select the `oid`, the `tid` and the constraint's `name`, once for each constraint that a row
// clashes through.

// For the outer query's `fresh`, which has all of the table's columns.
std::string ClashesWithFreshSql(absl::Span<const catalog::Constraint> constraints);

// For the row that the outer query's `v` would leave, through the immediate constraints. If
// `replaces_own_row`, `v` is located (match.h), and its own row is no obstacle.
std::string ClashesWithChangeSql(const RowSet& rows, bool replaces_own_row);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_FIND_CONFLICT_H_
