// The checks that `status` and `cutover` run on a replication that exists.
#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_STATUS_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_STATUS_CHECKS_H_

#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Runs the preflight, and also warns of all that the target lacks: an unfinished copy, new tables,
// and schema changes. Refuses if the target does not know the replication.
absl::StatusOr<Preflight> RunStatusChecks(const Options& options, Servers& servers,
                                          Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_STATUS_CHECKS_H_
