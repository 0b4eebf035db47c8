// Runs all the checks of a start, and changes nothing.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_DRY_RUN_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_DRY_RUN_H_

#include <vector>

#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// Returns what Check() does. With `jobs_will_stop`, a pg_cron job that runs on both ends is no
// blocker, because a cutover is about to stop it on one.
absl::StatusOr<std::vector<Finding>> DryRunStart(const Options& options, bool jobs_will_stop,
                                                 const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_DRY_RUN_H_
