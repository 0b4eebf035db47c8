// The second half of a resync: once the replication has its new slot, the tables are repaired.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_RESYNC_H_
#define PGBARGE_LIB_REPLICATOR_RUN_RESYNC_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

// Repairs the tables that the resync of `replication` has not repaired yet, and ends that. Does
// nothing if there is no resync. Call it with the slot's lock, before the slot is read.
absl::Status FinishResync(const Options& options, Servers& servers,
                          state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_RESYNC_H_
