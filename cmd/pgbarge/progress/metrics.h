// The Prometheus metrics of `pgbarge replicate`. Every metric exists from the start, as NaN while
// it is unknown.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_METRICS_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_METRICS_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {

struct UpdateMetrics {
  std::function<void(const replicator::Progress&)> progress;
  std::function<void(const std::vector<replicator::Finding>&)> findings;
};

// Calls ServeMetrics() of metrics_server.h.
absl::StatusOr<UpdateMetrics> ServeReplicateMetrics(const std::string& address,
                                                    const std::string& slot);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_METRICS_H_
