#include "cmd/pgbarge/progress/view.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/text.h"
#include "lib/base/byte_size.h"

namespace pgbarge::cli {
namespace {

using replicator::Phase;
using replicator::Progress;
using Lines = std::vector<std::string>;

// Other databases and the server's own housekeeping write WAL too, so the lag is seldom zero.
constexpr uint64_t kSlightLag = kMiB;
constexpr int kMaxBarLineWidth = 120;

bool IsCaughtUp(const Progress& progress) {
  return progress.lag_bytes && *progress.lag_bytes < kSlightLag && progress.lag < absl::Seconds(10);
}

std::string ByteRate(const Speed& speed) {
  return speed.per_second ? FormatByteSize(static_cast<uint64_t>(*speed.per_second)) + "/s" : "";
}

std::string TimeLeft(const Speed& speed) {
  // A guess of months says only that it has stalled.
  if (!speed.time_left || *speed.time_left > absl::Hours(99 * 24)) return "";
  return FormatSpan(*speed.time_left) + " left";
}

void AppendClause(std::string& text, const std::string& clause) {
  if (!clause.empty()) absl::StrAppend(&text, ", ", clause);
}

std::string Bar(double fraction, int columns) {
  const int inside = columns - 2;
  const int filled = static_cast<int>(inside * std::clamp(fraction, 0.0, 1.0));
  return absl::StrCat("[", std::string(filled, '#'), std::string(inside - filled, '.'), "]");
}

// A narrow terminal loses the bar first, and then the figures from the right.
std::string BarLine(absl::string_view name, double fraction, const Speed& speed, int columns) {
  const std::string figures =
      absl::StrFormat(" %4s %10s %12s", Percent(fraction), ByteRate(speed), TimeLeft(speed));
  const int room = std::min(columns, kMaxBarLineWidth) - Width(figures);
  const int bar = room * 2 / 5;
  if (bar < 10) return FitName(name, std::max(room, 12)) + figures;
  return absl::StrCat(FitName(name, room - bar - 1), " ", Bar(fraction, bar), figures);
}

std::string Steps(const Progress& progress) {
  return absl::StrFormat("%d of %d steps done", progress.steps_done, progress.steps);
}

bool IsCreatingSchema(const Progress& progress) {
  return progress.copying.empty() && progress.tables_copied == 0 && progress.copied_bytes == 0;
}

std::string CopyHeadline(const Progress& progress) {
  if (IsCreatingSchema(progress)) {
    return progress.steps == 0 ? "copying the schema" : "copying the schema: " + Steps(progress);
  }
  return absl::StrFormat("copying: %d of %d tables done, %s rows, %s", progress.tables_copied,
                         progress.tables, Abbreviate(static_cast<double>(progress.copied_rows)),
                         FormatByteSize(progress.copied_bytes));
}

std::string IndexHeadline(const Progress& progress) {
  return "building indexes, constraints and statistics: " + Steps(progress);
}

std::string ApplyHeadline(const Progress& progress, const Speed& speed) {
  std::string text = "applying: lag unknown";
  if (progress.lag_bytes) {
    text = absl::StrFormat("applying: lag %s (%s)", FormatByteSize(*progress.lag_bytes),
                           FormatSpan(progress.lag));
  }
  if (!speed.per_second) return text;
  AppendClause(text, Abbreviate(*speed.per_second) + " rows/s");
  if (IsCaughtUp(progress)) return text + ", in step";
  if (!progress.lag_bytes) return text;
  AppendClause(text, TimeLeft(speed).empty() ? "not gaining"
                                             : FormatSpan(*speed.time_left) + " to catch up");
  return text;
}

std::string ApplyTotals(const Progress& progress) {
  std::string text =
      absl::StrFormat("at %s: %s rows in %s transactions", progress.position.ToString(),
                      Abbreviate(static_cast<double>(progress.changes)),
                      Abbreviate(static_cast<double>(progress.transactions)));
  if (progress.conflicts > 0) AppendClause(text, Count(progress.conflicts, "conflict"));
  if (progress.spill_bytes > 0)
    AppendClause(text, FormatByteSize(progress.spill_bytes) + " spilled");
  return text;
}

Lines CopyLines(const Progress& progress, const Pace& pace, Area area) {
  Lines lines = {CopyHeadline(progress)};
  if (IsCreatingSchema(progress)) return lines;
  lines.push_back(BarLine("all tables", progress.copy_fraction, pace.copy, area.columns));
  for (size_t i = 0; i < pace.tables.size(); ++i) {
    // A table that is too new to have a rate may be gone in a moment, and would only flicker.
    if (!pace.tables[i].per_second) continue;
    const replicator::TableProgress& table = progress.copying[i];
    lines.push_back(BarLine(table.name, table.fraction, pace.tables[i], area.columns));
  }
  if (const size_t rows = std::max(area.rows, 3); lines.size() > rows) {
    lines[rows - 1] = absl::StrFormat("and %d more under way", lines.size() - rows + 1);
  }
  return lines;
}

Lines AllLines(const Progress& progress, const Pace& pace, Area area) {
  if (progress.phase == Phase::kSettingUp) return {"setting up"};
  if (progress.phase == Phase::kFinished) return {};
  if (!progress.connected) return {"waiting to reconnect"};
  if (progress.phase == Phase::kCopying) return CopyLines(progress, pace, area);
  if (progress.phase == Phase::kIndexing) {
    const double fraction = static_cast<double>(progress.steps_done) /
                            static_cast<double>(std::max<uint64_t>(progress.steps, 1));
    return {IndexHeadline(progress), BarLine("all steps", fraction, {}, area.columns)};
  }
  return {ApplyHeadline(progress, pace.apply), ApplyTotals(progress)};
}

}  // namespace

Lines RenderDisplay(const Progress& progress, const Pace& pace, Area area) {
  Lines lines = AllLines(progress, pace, area);
  lines.resize(std::min<size_t>(lines.size(), std::max(area.rows, 0)));
  for (std::string& line : lines) {
    line.erase(line.find_last_not_of(' ') + 1);
    line = Clip(line, area.columns);
  }
  return lines;
}

std::string RenderLogLine(const Progress& progress, const Pace& pace,
                          uint64_t changes_at_last_line) {
  if (!progress.connected) return "";
  if (progress.phase == Phase::kIndexing) return IndexHeadline(progress);
  if (progress.phase == Phase::kCopying) {
    std::string text = CopyHeadline(progress);
    if (IsCreatingSchema(progress)) return text;
    AppendClause(text, Percent(progress.copy_fraction));
    AppendClause(text, ByteRate(pace.copy));
    AppendClause(text, TimeLeft(pace.copy));
    return text;
  }
  if (progress.phase != Phase::kReplicating) return "";
  if (IsCaughtUp(progress) && progress.changes == changes_at_last_line) return "";
  return absl::StrCat(ApplyHeadline(progress, pace.apply), "; ", ApplyTotals(progress));
}

const char* PhaseName(replicator::Phase phase) {
  switch (phase) {
    case replicator::Phase::kSettingUp:
      return "setting_up";
    case replicator::Phase::kCopying:
      return "copying";
    case replicator::Phase::kIndexing:
      return "indexing";
    case replicator::Phase::kReplicating:
      return "replicating";
    case replicator::Phase::kFinished:
      break;
  }
  return "finished";
}

}  // namespace pgbarge::cli
