#ifndef PGBARGE_LIB_REPLICATOR_RUN_PROGRESS_TRACKER_H_
#define PGBARGE_LIB_REPLICATOR_RUN_PROGRESS_TRACKER_H_

#include <atomic>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <thread>

#include "absl/time/time.h"
#include "lib/apply/stats.h"
#include "lib/replicator/replicator.h"
#include "lib/tablesync/context.h"

namespace pgbarge::replicator {

// Collects Progress from any thread, and reports it to `options.on_progress`, if that is set. It
// measures the lag on a connection of its own, as apply may be waiting for the target.
class ProgressTracker {
 public:
  explicit ProgressTracker(const Options& options);

  void SetPhase(Phase phase);
  void CountReconnect();
  // `as_of` is when the source was at `position`.
  void SetApplied(Lsn position, absl::Time as_of, const apply::Stats& stats);

  tablesync::Meter& meter() { return meter_; }
  std::atomic<uint64_t>& spilled_bytes() { return spilled_bytes_; }

 private:
  void Report();
  absl::Status MeasureLag(const std::stop_token& stop);

  const Options& options_;
  tablesync::Meter meter_;
  std::atomic<uint64_t> spilled_bytes_ = 0;

  std::mutex mutex_;
  Progress progress_;
  absl::Time as_of_ = absl::InfinitePast();
  Lsn head_;

  std::jthread reporter_;
  std::jthread measurer_;
};

TableProgress ToProgress(const tablesync::Meter::Table& table);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_PROGRESS_TRACKER_H_
