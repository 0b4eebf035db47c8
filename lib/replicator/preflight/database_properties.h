// Compares the settings and privileges that belong to the database itself.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_DATABASE_PROPERTIES_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_DATABASE_PROPERTIES_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Warns of each setting of the source's database and roles, and each privilege on the database
// itself, that the target lacks. The initial copy does not include those. Both ends must be
// connected.
absl::Status CompareDatabaseProperties(Servers& servers, const state::Replication& replication,
                                       Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_DATABASE_PROPERTIES_H_
