// Where a replication stands, for status and cutover.

#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_STATUS_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_STATUS_CHECKS_H_

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// A survey of a replication that the target must know, with warnings of all that the target lacks:
// an unfinished copy, new tables, and drift.
absl::StatusOr<Preflight> RunStatusChecks(const Options& options, Servers& servers,
                                          Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_STATUS_CHECKS_H_
