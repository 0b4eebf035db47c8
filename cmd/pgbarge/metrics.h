#ifndef PGBARGE_CMD_PGBARGE_METRICS_H_
#define PGBARGE_CMD_PGBARGE_METRICS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "lib/replicator/replicator.h"

namespace prometheus {
class Exposer;
}  // namespace prometheus

namespace pgbarge::cli {

// Serves the latest progress to Prometheus at /metrics, on threads of its own. Every metric is
// there from the start, as NaN while it is unknown.
class MetricsServer {
 public:
  // InvalidArgument unless `address` is HOST:PORT, [IPV6]:PORT, or :PORT for every IPv4 address.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              const std::string& slot);
  ~MetricsServer();

  void Update(const replicator::Progress& progress);

 private:
  class Collector;
  MetricsServer(const std::string& numeric_address, const std::string& slot);

  std::shared_ptr<Collector> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_METRICS_H_
