// The catch-up benchmark's core: each runner (pgbarge, or a built-in subscription) applies the same
// backlog, and is timed.
#ifndef PGBARGE_BENCH_CATCHUP_COMPARISON_H_
#define PGBARGE_BENCH_CATCHUP_COMPARISON_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bench/catchup/runner.h"
#include "bench/catchup/source_database.h"
#include "bench/catchup/workloads.h"

namespace pgbarge::bench {

// One timed catch-up of one runner.
struct RunResult {
  support::Cost cost;             // Includes start-up. Memory is measured only for pgbarge.
  uint64_t source_wal_bytes = 0;  // The backlog's WAL, plus what the runner added.
  WalUse target_wal;
};

// All runs of one runner.
struct RunnerResults {
  // The time below which `share` of the runs lie.
  double Seconds(double share = 0.5) const;
  double StartUpSeconds() const;  // The median.
  uint64_t PeakMemoryBytes() const;
  // The run with the median amount of target WAL.
  const RunResult& TypicalRun() const;

  Runner runner;
  std::vector<RunResult> results;
};

struct Comparison {
  // The speed-up over Baseline(), which is the tuned subscription, or else the first runner.
  double SpeedUp(const RunnerResults& entry) const;
  const RunnerResults& Baseline() const;

  std::string name;
  std::string title;
  uint64_t changes = 0;
  WalUse backlog_wal;
  std::vector<RunnerResults> entries;
};

// Writes the workload's backlog, and times each runner on it `runs` times. Each run has a fresh
// copy of the slot and of the target, and follows a checkpoint. Returns DataLoss if a target then
// differs from the source. Prints its progress on standard error.
absl::StatusOr<Comparison> RunComparison(const Servers& servers, const Workload& workload,
                                         const std::vector<Runner>& runners, int runs);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_COMPARISON_H_
