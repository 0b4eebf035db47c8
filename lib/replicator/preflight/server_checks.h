// The settings and privileges that the servers need, whichever tables are replicated.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SERVER_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SERVER_CHECKS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/findings.h"

namespace pgbarge::replicator {

// Of whichever ends could be reached. Makes the target's session ready to apply changes.
absl::Status CheckServers(Servers& servers, Findings& findings);

absl::StatusOr<bool> AreOneCluster(pg::Connection& source, pg::Connection& target);
absl::Status CheckDistinct(pg::Connection& source, pg::Connection& target, Findings& findings);

// This one can change while the source runs.
absl::Status CheckNotSynchronousStandby(pg::Connection& source, Findings& findings);

// Whether a first start can make each of these.
absl::Status CheckCanCreateSlots(pg::Connection& source, int count, Findings& findings);
absl::Status CheckCanCreatePublication(pg::Connection& source, Findings& findings);
// Whether the role can make schema `pgbarge`, or use the one that is there.
absl::Status CheckCanKeepState(pg::Connection& target, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SERVER_CHECKS_H_
