// Checks of the servers' settings.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_WARNINGS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_WARNINGS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Warns of risks in the servers' settings, and of what replication leaves out. None of that bears
// on whether a session may resume. Both ends must be connected.
absl::Status AddWarnings(Servers& servers, const state::Replication& replication,
                         Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_WARNINGS_H_
