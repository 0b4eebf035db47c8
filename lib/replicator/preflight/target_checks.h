#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_TARGET_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_TARGET_CHECKS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Whether the target can take the changes of the survey's tables, and how its own differ. Sets
// `needs_text`.
absl::Status CheckTargetTables(Servers& servers, Preflight& preflight, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_TARGET_CHECKS_H_
