// The SQL that enforces deferrable unique and exclusion constraints. Pure: no I/O.
//
// The server checks them by a trigger, which the replica role does not run. So the places of the
// rows that we write are tracked in a temporary table, and those rows are checked when a
// transaction is complete.
#ifndef PGBARGE_LIB_APPLY_SQL_DEFERRABLE_H_
#define PGBARGE_LIB_APPLY_SQL_DEFERRABLE_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "lib/apply/sql/dml.h"

namespace pgbarge::apply {

// Creates the temporary table, unless it is there.
std::vector<std::string> StartTrackingSql();

// Lets the owner of a table use it.
std::string ShareTrackingSql(const std::string& role);

// Tracks the `tableoid` and `ctid` of each row in `written`, under the newest `commit_lsn` in
// `changes`.
std::string TrackSql(const TablePlan& plan, absl::string_view written, absl::string_view changes,
                     bool inserted);

// Whether the row that `place`, with columns oid and tid, points to is tracked under the commit LSN
// `since`, or a later one.
std::string IsTrackedSql(const std::string& place, absl::string_view since = "'0/0'");

// Deals with the clashes of the rows that are tracked under the commit LSN $1, or a later one. The
// last statement finds one that remains: whether its row was inserted, the row's key as text, and
// the constraint's name.
std::vector<Statement> BuildSettlement(const TablePlan& plan, const Policy& policy);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_DEFERRABLE_H_
