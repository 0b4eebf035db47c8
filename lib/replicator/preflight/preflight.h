// The checks that every command runs before it acts on a replication.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_PREFLIGHT_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_PREFLIGHT_H_

#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Reads both servers, plans the start, and adds all that stands in the way to `findings`. It
// changes nothing. `with_capture_sql` is as for CheckCapture().
absl::StatusOr<Preflight> RunPreflight(const Options& given, Servers& servers, Findings& findings,
                                       bool with_capture_sql = false);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_PREFLIGHT_H_
