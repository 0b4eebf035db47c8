// Computes rates and the time left from successive progress reports of a running replication.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_PACE_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_PACE_H_

#include <deque>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {

struct Speed {
  std::optional<double> per_second;         // Unset until there is enough to go by.
  std::optional<absl::Duration> time_left;  // Also unset while the end comes no nearer.
};

struct Pace {
  Speed copy;                 // In bytes.
  std::vector<Speed> tables;  // In bytes, for each of Progress::copying.
  Speed apply;                // In changes, with the time until there is no lag.
};

// Averages over the last ten seconds, which evens out batches and checkpoints.
class PaceMeter {
 public:
  Pace Add(absl::Time now, const replicator::Progress& progress);

 private:
  struct Sample {
    absl::Time time;
    replicator::Progress progress;
  };

  Speed TableSpeed(const replicator::TableProgress& table) const;

  std::deque<Sample> samples_;  // Oldest first, all of one phase and connection.
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_PACE_H_
