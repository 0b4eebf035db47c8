#include "cmd/pgbarge/progress/reporter.h"

#include <utility>

#include "cmd/pgbarge/progress/console.h"
#include "cmd/pgbarge/progress/view.h"
#include "glog/logging.h"

namespace pgbarge::cli {

ProgressReporter::~ProgressReporter() { SetDisplay({}); }

void ProgressReporter::Show(const replicator::Progress& progress) {
  constexpr absl::Duration kLineInterval = absl::Seconds(10);
  const absl::Time now = MonotonicNow();
  const Pace pace = meter_.Add(now, progress);
  if (const std::optional<Area> area = DisplayArea()) {
    SetDisplay(RenderDisplay(progress, pace, *area));
    return;
  }
  SetDisplay({});
  if (now - last_line_time_ < kLineInterval) return;
  last_line_time_ = now;
  const std::string line =
      RenderLogLine(progress, pace, std::exchange(changes_at_last_line_, progress.changes));
  if (!line.empty()) LOG(INFO) << line;
}

}  // namespace pgbarge::cli
