#include "bench/catchup/report.h"

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "cmd/cli/text.h"
#include "lib/base/byte_size.h"

namespace pgbarge::bench {
namespace {

// A type that is less than this share of every column counts as "other".
constexpr double kMinShare = 0.01;
constexpr const char* kOther = "other";

std::string Megabytes(uint64_t bytes) {
  return bytes == 0 ? "-" : absl::StrFormat("%.1f", static_cast<double>(bytes) / kMiB);
}

double RowsPerSecond(const Comparison& comparison, const RunnerResults& entry) {
  return static_cast<double>(comparison.changes) / entry.Seconds();
}

std::string TypeTable(const Comparison& comparison) {
  std::vector<std::pair<std::string, WalUse>> columns = {{"source", comparison.backlog_wal}};
  for (const RunnerResults& entry : comparison.entries) {
    // Where a server is makes no difference to its WAL.
    if (!entry.runner.has_target() || entry.runner.name() == columns.back().first) continue;
    columns.emplace_back(entry.runner.name(), entry.TypicalRun().target_wal);
  }
  std::erase_if(columns, [](const auto& column) { return column.second.by_type.empty(); });
  if (columns.empty())
    return "\nSplitting WAL by record type needs pg_walinspect, which PostgreSQL has from 15.\n";

  std::set<std::string> types;
  std::string table = absl::StrFormat("\n%-28s", "WAL by record type, MB");
  for (const auto& [name, use] : columns) {
    absl::StrAppendFormat(&table, "%12s", name);
    for (const auto& [type, bytes] : use.by_type) {
      if (static_cast<double>(bytes) >= kMinShare * static_cast<double>(use.bytes))
        types.insert(type);
    }
  }
  types.erase(kOther);
  for (const std::string& type : types) {
    absl::StrAppendFormat(&table, "\n%-28s", type);
    for (auto& [name, use] : columns) {
      absl::StrAppendFormat(&table, "%12s", Megabytes(use.by_type[type]));
      use.bytes -= use.by_type[type];
    }
  }
  absl::StrAppendFormat(&table, "\n%-28s", kOther);
  for (const auto& [name, rest] : columns)
    absl::StrAppendFormat(&table, "%12s", Megabytes(rest.bytes));
  return table + "\n";
}

}  // namespace

std::string ComparisonTable(const Comparison& comparison) {
  int width = 0;
  for (const RunnerResults& entry : comparison.entries)
    width = std::max(width, cli::Width(entry.runner.Label()));
  std::string table;
  const auto add_line = [&](const auto&... cells) {
    absl::StrAppendFormat(&table, "%-*s%10s%18s%7s%8s%7s%9s%9s%8s\n", width, cells...);
  };
  add_line("", "catch-up,", "", "start-", "", "speed-", "source", "target", "memory,");
  add_line("", "seconds", "range", "up", "rows/s", "up", "WAL, MB", "WAL, MB", "MB");
  for (const RunnerResults& entry : comparison.entries) {
    const RunResult& typical = entry.TypicalRun();
    add_line(entry.runner.Label(), absl::StrFormat("%.2f", entry.Seconds()),
             absl::StrFormat("%.2f to %.2f", entry.Seconds(0), entry.Seconds(1)),
             entry.StartUpSeconds() > 0 ? absl::StrFormat("%.2f", entry.StartUpSeconds()) : "-",
             cli::Abbreviate(RowsPerSecond(comparison, entry)),
             absl::StrFormat("%.2f", comparison.SpeedUp(entry)),
             Megabytes(typical.source_wal_bytes),
             Megabytes(entry.runner.has_target() ? typical.target_wal.bytes : 0),
             Megabytes(entry.PeakMemoryBytes()));
  }
  return table + TypeTable(comparison);
}

nlohmann::ordered_json ComparisonJson(const Comparison& comparison) {
  using Json = nlohmann::ordered_json;
  Json runners = Json::array();
  for (const RunnerResults& entry : comparison.entries) {
    Json each = Json::array();
    for (const RunResult& result : entry.results)
      each.push_back(absl::ToDoubleSeconds(result.cost.time));
    const RunResult& typical = entry.TypicalRun();
    runners.push_back(
        {{"name", entry.runner.name()},
         {"far", entry.runner.far_name()},
         {"seconds", entry.Seconds()},
         {"seconds_of_each_run", each},
         {"start_up_seconds", entry.StartUpSeconds()},
         {"rows_per_second", RowsPerSecond(comparison, entry)},
         {"speed_up", comparison.SpeedUp(entry)},
         {"peak_memory_bytes", entry.runner.is_pgbarge() ? Json(entry.PeakMemoryBytes()) : Json()},
         {"source_wal_bytes", typical.source_wal_bytes},
         {"target_wal_bytes", typical.target_wal.bytes},
         {"target_wal_by_type", typical.target_wal.by_type}});
  }
  return {{"name", comparison.name},
          {"title", comparison.title},
          {"rows", comparison.changes},
          {"backlog_wal_bytes", comparison.backlog_wal.bytes},
          {"backlog_wal_by_type", comparison.backlog_wal.by_type},
          {"runners", runners}};
}

}  // namespace pgbarge::bench
