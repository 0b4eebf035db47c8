// The SQL that finds the target's row for each change. Pure: no I/O.
//
// The session has sequential scans turned off, and this SQL leaves the planner no other choice
// that matters. So its speed does not depend on statistics, or on the table's size when a
// statement was prepared.
#ifndef PGBARGE_LIB_APPLY_MATCH_H_
#define PGBARGE_LIB_APPLY_MATCH_H_

#include <string>

#include "lib/apply/row_set.h"

namespace pgbarge::apply {

// Whether `t` has the old key of `v`. For a plan with a unique key.
std::string HasOldKeySql(const TablePlan& plan);

// A subquery of `rows` with two more columns, `oid` and `tid`. They point to the row that has the
// old key, and are NULL if there is none. In a multiset, no two point to the same row.
std::string LocatedSql(const RowSet& rows);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_MATCH_H_
