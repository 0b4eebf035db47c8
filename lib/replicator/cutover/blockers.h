// Finds what would have writes end up on the wrong side of a cutover.

#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Adds findings for prepared transactions on the source, and for a read-only target.
absl::Status CheckWhereWritesGo(Servers& servers, Findings& findings);

// Warns if the flags keep rows or columns of the selected tables from the target.
void CheckNotThinned(const state::Replication& replication, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_BLOCKERS_H_
