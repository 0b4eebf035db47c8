// What DDL has done to the source, which the stream does not carry.

#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_DIFF_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_DIFF_H_

#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/state/steps.h"

namespace pgbarge::replicator {

// Warns of each object that was created, altered or dropped on the source since the baseline,
// unless the target has followed. What differed from the start is taken to be meant, and what
// `steps` will create to be there.
absl::Status FindDrift(Servers& servers, const Preflight& preflight,
                       const std::vector<state::Step>& steps, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_DIFF_H_
