// Replication from the target back to the source, of the same tables under the same slot name.

#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_REVERSE_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_REVERSE_H_

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Adds to `findings` what stands in the way of the reverse replication. Changes nothing.
absl::Status CheckReverse(const Options& forward, Servers& servers, const Preflight& preflight,
                          Findings& findings);

// Whether the reverse replication is set up.
absl::StatusOr<bool> IsReversed(const Options& forward, Servers& servers);

// Adds what would keep a reverse replication that is already set up from resuming now.
absl::Status CheckStillReversed(const Options& forward, Servers& servers, Findings& findings);

// Marks the forward direction finished, drops its slot, and only then sets up the other, so that no
// change can travel in a circle. Another call completes an interrupted one.
absl::Status Reverse(const Options& forward, Servers& servers, const Preflight& preflight);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_REVERSE_H_
