// The cutover's check that a source which is a standby has all commits of its primary.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_STANDBY_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_STANDBY_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// If the source is a standby, waits until it has heard from its primary once more, and has replayed
// all that the primary had then. Adds a blocker after `timeout`, or if that cannot be told.
absl::Status WaitForReplay(pg::Connection& source, absl::Duration timeout, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_STANDBY_H_
