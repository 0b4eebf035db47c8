// What a cutover would leave behind.

#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_

#include <set>

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Adds what is selected on the source, but can never be in the stream, and what else a cutover must
// tell. `unselected` are the tables that do not matter.
absl::Status FindNotReplicated(Servers& servers, const std::set<Oid>& unselected,
                               Findings& findings);

// Blocks at each prepared transaction of the database.
absl::Status FindPrepared(pg::Connection& source, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_
