// Builds the SQL that enforces deferrable unique and exclusion constraints. Does no I/O.
//
// PostgreSQL checks these constraints with a trigger, which does not fire under
// session_replication_role = replica. So the ctid of each written row is kept in a temporary table,
// the tracking table, and those rows are checked before the commit.
#ifndef PGBARGE_LIB_APPLY_SQL_DEFERRABLE_H_
#define PGBARGE_LIB_APPLY_SQL_DEFERRABLE_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "lib/apply/sql/dml.h"

namespace pgbarge::apply {

// Returns the statements that create the tracking table, unless it exists.
std::vector<std::string> StartTrackingSql();

// Returns the GRANT that lets `role`, a table's owner, use the tracking table.
std::string ShareTrackingSql(const std::string& role);

// Returns an INSERT into the tracking table of the `tableoid` and `ctid` of each row in relation
// `written`. They are stored with the highest `commit_lsn` in relation `changes`.
std::string TrackSql(const TablePlan& plan, absl::string_view written, absl::string_view changes,
                     bool inserted);

// Returns a condition: the row that the columns oid and tid of `alias` point to is in the tracking
// table, with a commit LSN at or after `since`.
std::string IsTrackedSql(const std::string& alias, absl::string_view since = "'0/0'");

// Returns the statements that check the tracked rows with a commit LSN at or after $1, and resolve
// their conflicts as `policy` says. The last statement selects one remaining conflict, if any:
// whether its row was inserted, the row's key as text, and the constraint's name.
std::vector<Statement> BuildDeferredCheck(const TablePlan& plan, const Policy& policy);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_DEFERRABLE_H_
