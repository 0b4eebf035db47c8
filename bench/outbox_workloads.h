// Single runs of the outbox benchmark. Each takes a new database, and returns a few figures.
#ifndef PGBARGE_BENCH_OUTBOX_WORKLOADS_H_
#define PGBARGE_BENCH_OUTBOX_WORKLOADS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/outbox_contender.h"
#include "lib/sandbox/cluster.h"

namespace pgbarge::bench {

using Figures = absl::StatusOr<std::vector<double>>;

struct Stage {
  const sandbox::Cluster& cluster;
  absl::Duration time;  // For which a run measures.
};

// Events a second, and WAL bytes for each.
Figures MeasurePublishing(const Stage& stage, Contender& contender, int connections);

struct Backlog {
  int events = 0;
  bool is_keyed = false;
  // A transaction that has written is open from the start, and one in 1,000 ids is rolled back.
  bool has_long_transaction = false;
};
// Likewise, from the first delivery until the last or the end of the time.
Figures MeasureDispatching(const Stage& stage, Contender& contender, const Backlog& backlog);

// Milliseconds from the commit's return to the handler: the median and the 99th percentile.
Figures MeasureLatency(const Stage& stage, Contender& contender, int events_per_second);

enum class Notify { kInEachTransaction, kCoalesced, kNever };
// Events a second into pgbarge's outbox from 32 connections.
Figures MeasureNotifying(const Stage& stage, Notify notify, int listeners);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_OUTBOX_WORKLOADS_H_
