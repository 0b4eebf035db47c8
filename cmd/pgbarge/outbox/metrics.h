// The Prometheus metrics of `pgbarge outbox dispatch`.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_METRICS_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_METRICS_H_

#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::cli {

// Serves them at `address`. The backlog is counted for as long as the returned thread runs.
absl::StatusOr<std::jthread> ServeDispatchMetrics(const std::string& address,
                                                  const std::string& database,
                                                  const outbox::Subscription& subscription);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_METRICS_H_
