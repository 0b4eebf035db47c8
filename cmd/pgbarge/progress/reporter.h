// Shows the progress of `pgbarge replicate`.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_REPORTER_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_REPORTER_H_

#include <cstdint>

#include "absl/time/time.h"
#include "cmd/pgbarge/progress/pace.h"
#include "lib/base/wait.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {

// Shows progress on standard error: as a live display on a terminal, which goes with this object,
// and otherwise as a log line every ten seconds. For one thread at a time.
class ProgressReporter {
 public:
  ProgressReporter() = default;
  ProgressReporter(const ProgressReporter&) = delete;
  ProgressReporter& operator=(const ProgressReporter&) = delete;
  ~ProgressReporter();

  void Show(const replicator::Progress& progress);

 private:
  PaceMeter meter_;
  absl::Time last_line_time_ = MonotonicNow();
  uint64_t changes_at_last_line_ = 0;
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_REPORTER_H_
