// The last part of the demo: pgbarge beside a built-in subscription.
#ifndef PGBARGE_CMD_PGBARGE_DEMO_BULK_LOAD_H_
#define PGBARGE_CMD_PGBARGE_DEMO_BULK_LOAD_H_

#include <cstdint>
#include <stop_token>

#include "absl/status/status.h"
#include "lib/sandbox/cluster_pair.h"

namespace pgbarge::cli {

// Loads `rows` rows into the source, lets each of the two catch up in turn, and prints their times
// and the WAL that they wrote on the target. Returns DataLoss if a target then differs.
absl::Status CompareOnBulkLoad(const sandbox::ClusterPair& servers, uint64_t rows,
                               const std::stop_token& stop);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_DEMO_BULK_LOAD_H_
