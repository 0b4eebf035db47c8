// The outbox benchmark's workloads. Each measures two figures.
#ifndef PGBARGE_BENCH_OUTBOX_WORKLOADS_H_
#define PGBARGE_BENCH_OUTBOX_WORKLOADS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/outbox/implementation.h"
#include "lib/sandbox/cluster.h"

namespace pgbarge::bench {

using Figures = absl::StatusOr<std::vector<double>>;

using Sampler = std::function<Figures()>;

struct OutboxSetup {
  const sandbox::Cluster& cluster;
  std::string database;  // It is created anew.
  absl::Duration time;   // For which one sample measures.
};

// Returns a sampler that publishes from `connections` connections. It stays connected, so that
// implementations can alternate in short runs, which a noisy machine treats alike. Each sample has
// events per second, and WAL bytes per event.
absl::StatusOr<Sampler> StartPublishing(const OutboxSetup& setup,
                                        const std::shared_ptr<Implementation>& implementation,
                                        int connections, bool has_new_keys);

enum class Notify { kInEachTransaction, kCoalesced, kNever };
// Returns a sampler that publishes into pgbarge's outbox from 32 connections, and notifies as
// `notify` says. Each sample has events per second, and WAL bytes per event.
absl::StatusOr<Sampler> StartNotifying(const OutboxSetup& setup, Notify notify, int listeners);

struct EventBacklog {
  int events = 0;
  bool is_keyed = false;
  // A transaction that has written is open from the start, and one in 1,000 ids is rolled back.
  bool has_long_transaction = false;
  bool has_new_keys = false;  // No key comes twice.
};
// Measures events per second and WAL bytes per event, from the first delivery until the last or the
// end of the time.
Figures MeasureDispatching(const OutboxSetup& setup, Implementation& implementation,
                           const EventBacklog& backlog);

// Milliseconds from the commit's return to the handler: the median and the 99th percentile.
Figures MeasureLatency(const OutboxSetup& setup, Implementation& implementation,
                       int events_per_second);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_OUTBOX_WORKLOADS_H_
