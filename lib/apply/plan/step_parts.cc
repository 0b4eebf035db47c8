#include "lib/apply/plan/step_parts.h"

#include <algorithm>

namespace pgbarge::apply {

size_t CountRows(absl::Span<const Step> steps) {
  size_t rows = 0;
  for (const Step& step : steps) rows += step.rows.size();
  return rows;
}

std::vector<Step> StepCursor::Take(size_t count, bool for_writing) {
  std::vector<Step> parts;
  while (count > 0 && !rest_.empty()) {
    const Step& step = rest_.front();
    const auto rows = absl::MakeSpan(step.rows).subspan(
        taken_, for_writing && step.is_written_at_once() ? step.rows.size() : count);
    parts.push_back({.kind = step.kind,
                     .rekey = step.rekey,
                     .resolving = step.resolving,
                     .by_copy = step.by_copy,
                     .rows = {rows.begin(), rows.end()}});
    count -= std::min(count, rows.size());
    taken_ += rows.size();
    if (taken_ < step.rows.size()) continue;
    rest_.remove_prefix(1);
    taken_ = 0;
  }
  return parts;
}

}  // namespace pgbarge::apply
