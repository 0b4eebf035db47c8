// pg_cron's jobs, which must run on one end only. They are not replicated: the cutover starts them
// on the target, and stops them on the source.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_CRON_JOBS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_CRON_JOBS_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Adds a blocker for each job that is active on both ends, as after a restore from a dump.
absl::Status CheckNoJobsOnTarget(Servers& servers, const Preflight& preflight, Findings& findings);

// Whether the cutover is to move jobs. Adds a finding for those that it cannot move.
absl::StatusOr<bool> CheckJobs(Servers& servers, const Preflight& preflight, Findings& findings);

// Gives the target the jobs of the source's database. One that it has already is replaced, unless
// the source's is stopped, as it is after an earlier cutover.
absl::Status StartJobs(pg::Connection& source, const pg::ConnectOptions& target);

inline constexpr const char* kStopJobsSql =
    "UPDATE cron.job SET active = false WHERE active AND database = current_database();";

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_CRON_JOBS_H_
