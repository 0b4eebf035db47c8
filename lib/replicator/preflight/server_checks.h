// Checks of the settings and privileges that the servers need, whichever tables are replicated.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SERVER_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SERVER_CHECKS_H_

#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// Checks whichever servers could be reached, and adds a blocker for each of the others. It also
// gives the target's session the settings of apply, which proves that the role may set them.
absl::Status CheckServers(Servers& servers, Findings& findings);

// Whether both connections lead to the same running server.
bool AreOneCluster(const pg::Connection& source, const pg::Connection& target);

// Refuses if the source and the target are the same database, where each applied row would
// be published again, for ever.
absl::Status CheckDistinct(const pg::Connection& source, const pg::Connection& target);

// Adds a blocker unless the source has `count` free replication slots.
absl::Status CheckCanCreateSlots(pg::Connection& source, int count, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SERVER_CHECKS_H_
