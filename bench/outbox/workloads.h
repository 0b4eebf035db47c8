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

struct OutboxStage {
  const sandbox::Cluster& cluster;
  std::string database;  // It is created anew.
  absl::Duration time;   // For which one sample measures.
};

// Stays connected, so that contenders can take short turns, which a noisy machine treats alike.
// Each sample has events a second, and WAL bytes for each.
absl::StatusOr<Sampler> StartPublishing(const OutboxStage& stage,
                                        const std::shared_ptr<Contender>& contender,
                                        int connections);

enum class Notify { kInEachTransaction, kCoalesced, kNever };
// Likewise, into pgbarge's outbox from 32 connections.
absl::StatusOr<Sampler> StartNotifying(const OutboxStage& stage, Notify notify, int listeners);

struct Backlog {
  int events = 0;
  bool is_keyed = false;
  // A transaction that has written is open from the start, and one in 1,000 ids is rolled back.
  bool has_long_transaction = false;
};
// The same figures, from the first delivery until the last or the end of the time.
Figures MeasureDispatching(const OutboxStage& stage, Contender& contender, const Backlog& backlog);

// Milliseconds from the commit's return to the handler: the median and the 99th percentile.
Figures MeasureLatency(const OutboxStage& stage, Contender& contender, int events_per_second);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_OUTBOX_WORKLOADS_H_
