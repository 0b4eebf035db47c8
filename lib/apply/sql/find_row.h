// Builds the SQL that finds the target row that each update or delete applies to. Does no I/O.
//
// The apply session has enable_seqscan off, and this SQL leaves the planner no choice of join
// method. So a prepared statement stays fast however much the table grows. Statistics only choose
// among the indexes that start with a key column.
#ifndef PGBARGE_LIB_APPLY_SQL_FIND_ROW_H_
#define PGBARGE_LIB_APPLY_SQL_FIND_ROW_H_

#include <string>

#include "lib/apply/sql/row_parameters.h"

namespace pgbarge::apply {

// Returns a condition: target row `t` has the old key of change `v`. `plan` must have a unique key.
std::string HasOldKeySql(const TablePlan& plan);

// Returns `rows` as a subquery with two more columns, `oid` and `tid`. They are the tableoid and
// ctid of the target row with the old key, or NULL if there is none. In a table without a unique
// key, no two changes get the same row.
std::string WithCtidSql(const RowParameters& rows);

// Returns a condition: `column` of `t` equals `wanted`, by the operator of its index. With
// `as_list`, it is written as "= ANY".
std::string IndexedEqualsSql(const ColumnPlan& column, const std::string& wanted, bool as_list);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_FIND_ROW_H_
