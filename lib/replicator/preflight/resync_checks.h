// What a resync must know before it gives up the slot and the publication.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESYNC_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESYNC_CHECKS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

// Refuses if a new publication would send what the present one keeps back, or if the repair would
// overwrite a table that `replication` has never written.
absl::Status CheckMayResync(Servers& servers, const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESYNC_CHECKS_H_
