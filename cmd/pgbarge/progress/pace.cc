#include "cmd/pgbarge/progress/pace.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace pgbarge::cli {
namespace {

using replicator::Progress;
using replicator::TableProgress;

constexpr absl::Duration kWindow = absl::Seconds(10);
constexpr absl::Duration kMinWindow = absl::Milliseconds(500);

struct Reading {
  uint64_t count = 0;
  double left = 0;  // In any unit.
};

Speed Between(const Reading& before, const Reading& after, absl::Duration time) {
  // A copy that starts over counts from zero again.
  if (time < kMinWindow || after.count < before.count) return {};
  Speed speed = {.per_second =
                     static_cast<double>(after.count - before.count) / absl::ToDoubleSeconds(time)};
  if (after.left < before.left) speed.time_left = time * (after.left / (before.left - after.left));
  return speed;
}

Reading OfCopy(const Progress& progress) {
  return {progress.copied_bytes, 1 - progress.copy_fraction};
}
Reading OfTable(const TableProgress& table) { return {table.bytes, 1 - table.fraction}; }
Reading OfApply(const Progress& progress) {
  return {progress.changes, static_cast<double>(progress.lag_bytes.value_or(0))};
}

}  // namespace

Pace PaceMeter::Add(absl::Time now, const Progress& progress) {
  if (!samples_.empty()) {
    const Progress& last = samples_.back().progress;
    // The time that the schema took says nothing about the rows.
    const bool awaited_rows = last.phase == replicator::Phase::kCopying && last.copied_bytes == 0;
    if (awaited_rows || last.phase != progress.phase || last.connected != progress.connected ||
        last.lag_bytes.has_value() != progress.lag_bytes.has_value()) {
      samples_.clear();
    }
  }
  samples_.push_back({now, progress});
  while (samples_.size() > 2 && now - samples_.front().time > kWindow) samples_.pop_front();

  const Sample& first = samples_.front();
  Pace pace = {.copy = Between(OfCopy(first.progress), OfCopy(progress), now - first.time),
               .apply = Between(OfApply(first.progress), OfApply(progress), now - first.time)};
  pace.tables.reserve(progress.copying.size());
  for (const TableProgress& table : progress.copying) pace.tables.push_back(TableSpeed(table));
  // Once the other tables are done, a large one goes on alone.
  for (const Speed& table : pace.tables) {
    if (pace.copy.time_left) pace.copy.time_left = std::max(pace.copy.time_left, table.time_left);
  }
  return pace;
}

Speed PaceMeter::TableSpeed(const TableProgress& table) const {
  for (const auto& [time, progress] : samples_) {
    const auto before = absl::c_find_if(
        progress.copying, [&](const TableProgress& other) { return other.name == table.name; });
    if (before != progress.copying.end()) {
      return Between(OfTable(*before), OfTable(table), samples_.back().time - time);
    }
  }
  return {};
}

}  // namespace pgbarge::cli
