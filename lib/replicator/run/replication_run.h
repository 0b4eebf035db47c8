#ifndef PGBARGE_LIB_REPLICATOR_RUN_REPLICATION_RUN_H_
#define PGBARGE_LIB_REPLICATOR_RUN_REPLICATION_RUN_H_

#include <stop_token>

#include "absl/status/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// Replicate() up to `position`, but it takes in no table and logs no warnings.
absl::Status Drain(Options options, Lsn position, const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_REPLICATION_RUN_H_
