// The sessions of a running replication: check, set up or resume, copy, and apply. It also defines
// Replicate() and Resync().
#ifndef PGBARGE_LIB_REPLICATOR_RUN_REPLICATION_RUN_H_
#define PGBARGE_LIB_REPLICATOR_RUN_REPLICATION_RUN_H_

#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// Runs Replicate() for a cutover, up to `position` if that is set. It adds no new table, and logs
// no warnings.
absl::Status Drain(Options options, std::optional<Lsn> position, const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_REPLICATION_RUN_H_
