// Progress reports of a running replication.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_PROGRESS_TRACKER_H_
#define PGBARGE_LIB_REPLICATOR_RUN_PROGRESS_TRACKER_H_

#include <atomic>
#include <cstdint>
#include <stop_token>
#include <thread>

#include "absl/time/time.h"
#include "lib/apply/stats.h"
#include "lib/base/mutex.h"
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
  // Records that the target has applied up to `position`. `as_of` is when the source was at that
  // LSN.
  void SetApplied(Lsn position, absl::Time as_of, const apply::Stats& stats);

  tablesync::CopyProgress& copy_progress() { return copy_progress_; }
  std::atomic<uint64_t>& spilled_bytes() { return spilled_bytes_; }

 private:
  void Report();
  absl::Status MeasureLag(const std::stop_token& stop);

  const Options& options_;
  tablesync::CopyProgress copy_progress_;
  std::atomic<uint64_t> spilled_bytes_ = 0;

  Mutex mutex_;
  Progress progress_ ABSL_GUARDED_BY(mutex_);
  absl::Time as_of_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Lsn current_wal_ ABSL_GUARDED_BY(mutex_);

  std::jthread reporter_;
  std::jthread measurer_;
};

TableProgress ToProgress(const tablesync::CopyProgress::Table& table);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_PROGRESS_TRACKER_H_
