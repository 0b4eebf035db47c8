// Serves Prometheus metrics, for any command that runs for long.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_METRICS_SERVER_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_METRICS_SERVER_H_

#include <cmath>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/base/mutex.h"
#include "lib/source/finding.h"
#include "prometheus/metric_family.h"

namespace pgbarge::cli {

using Metrics = std::vector<prometheus::MetricFamily>;

// A value that one thread updates, and the web server's threads read.
template <typename T>
class Latest {
 public:
  void Set(const T& value) {
    const MutexLock lock(mutex_);
    value_ = value;
  }
  T Get() const {
    const MutexLock lock(mutex_);
    return value_;
  }

 private:
  mutable Mutex mutex_;
  T value_ ABSL_GUARDED_BY(mutex_);
};

template <typename Number>
prometheus::MetricFamily Gauge(const char* name, const char* help, Number value) {
  return {name, help, prometheus::MetricType::Gauge, {{.gauge = {static_cast<double>(value)}}}};
}
// A value that is not known is NaN.
prometheus::MetricFamily Gauge(const char* name, const char* help, std::optional<uint64_t> value);
prometheus::MetricFamily Counter(const char* name, const char* help, uint64_t value);

// The metrics that replicate and stream share: those of the slot, and of the findings of `status`.
Metrics SlotMetrics(std::optional<uint64_t> retained_wal_bytes,
                    std::optional<uint64_t> safe_wal_bytes,
                    const std::vector<source::Finding>& findings, size_t needing_attention);

// Serves what `collect` returns at /metrics, with one more label on each. It calls that on threads
// of its own, until the process ends. Call it at most once. InvalidArgument unless `address` is
// HOST:PORT, [IPV6]:PORT, or :PORT for every IPv4 address.
absl::Status ServeMetrics(const std::string& address, const prometheus::ClientMetric::Label& label,
                          std::function<Metrics()> collect);

// Calls `inspect` every few seconds until a stop request, for at most a hundredth of the time.
void RepeatSparingly(const std::stop_token& stop,
                     const std::function<void(const std::stop_token&)>& inspect);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_METRICS_SERVER_H_
