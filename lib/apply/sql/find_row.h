// The SQL that finds the target's row for each change. Pure: no I/O.
//
// The session has sequential scans turned off, and this SQL leaves the planner no choice of joins.
// So the table's size when a statement was prepared does not matter. Statistics only choose among
// indexes that start with a column of the key.
#ifndef PGBARGE_LIB_APPLY_SQL_FIND_ROW_H_
#define PGBARGE_LIB_APPLY_SQL_FIND_ROW_H_

#include <string>

#include "lib/apply/sql/row_parameters.h"

namespace pgbarge::apply {

// Whether `t` has the old key of `v`. For a plan with a unique key.
std::string HasOldKeySql(const TablePlan& plan);

// A subquery of `rows` with two more columns, `oid` and `tid`. They point to the row that has the
// old key, and are NULL if there is none. In a multiset, no two point to the same row.
std::string LocatedSql(const RowSet& rows);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_FIND_ROW_H_
