// Lets runners catch up on the same backlog, in turn.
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

struct Turn {
  Cost cost;                      // With start-up. Memory is measured only for pgbarge.
  uint64_t source_wal_bytes = 0;  // The backlog's, and what the runner added.
  WalUse target_wal;
};

struct Entry {
  // The time below which `share` of the turns lie.
  double Seconds(double share = 0.5) const;
  double StartUpSeconds() const;  // The median.
  uint64_t PeakMemoryBytes() const;
  // The one with the median amount of target WAL.
  const Turn& TypicalTurn() const;

  Runner runner;
  std::vector<Turn> turns;
};

struct RaceResult {
  // Over the tuned subscription, or else over the first runner.
  double SpeedUp(const Entry& entry) const;
  const Entry& Baseline() const;

  std::string name;
  std::string title;
  uint64_t changes = 0;
  WalUse backlog_wal;
  std::vector<Entry> entries;
};

// Each turn has a fresh copy of the slot and of the target, and follows a checkpoint. DataLoss if a
// target then differs from the source. Tells of its progress on standard error.
absl::StatusOr<RaceResult> Race(const Venue& venue, const Workload& workload,
                                const std::vector<Runner>& runners, int runs);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_CATCHUP_COMPARISON_H_
