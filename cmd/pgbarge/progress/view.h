// A replication's progress as text. These functions are pure.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_VIEW_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_VIEW_H_

#include <string>
#include <vector>

#include "cmd/pgbarge/progress/pace.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {

struct Area {
  int columns = 0;
  int rows = 0;
};

// The lines of the live display, which fit in `area` and have no control characters. `pace` is
// what PaceMeter returned for `progress`.
std::vector<std::string> RenderDisplay(const replicator::Progress& progress, const Pace& pace,
                                       Area area);

// One line for a log. Empty if there is no news: when it is caught up and has applied nothing since
// the last line, and while it sets up or reconnects, of which the log tells already.
std::string RenderLogLine(const replicator::Progress& progress, const Pace& pace,
                          uint64_t changes_at_last_line);

// Returns the phase's name as JSON and metrics spell it. These names never change.
const char* PhaseName(replicator::Phase phase);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_VIEW_H_
