// Finds the data and transactions that a cutover would leave behind on the source.

#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_

#include <set>

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Adds findings for large objects and unlogged tables, which are never replicated, for prepared
// transactions on the source, and for a read-only target. Tables in `unselected` are ignored.
absl::Status FindNotReplicated(Servers& servers, const std::set<Oid>& unselected,
                               Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_
