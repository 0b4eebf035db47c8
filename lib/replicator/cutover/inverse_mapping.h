// Gives reverse replication the renames that undo those of the forward direction.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_INVERSE_MAPPING_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_INVERSE_MAPPING_H_

#include "absl/status/status.h"
#include "lib/pg/connection.h"
#include "lib/replicator/preflight/start_plan.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// Sets the renames in `reverse` and, if there are any, its patterns. Refuses if the plan's mapping
// has no inverse.
absl::Status InvertMapping(pg::Connection& source, const StartPlan& plan, Options& reverse);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_INVERSE_MAPPING_H_
