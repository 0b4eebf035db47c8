#include <filesystem>
#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "bench/catchup/chart.h"
#include "bench/catchup/comparison.h"
#include "bench/catchup/report.h"
#include "bench/catchup/server_flags.h"
#include "bench/commands.h"
#include "bench/harness/flags.h"
#include "bench/harness/result_files.h"
#include "cmd/cli/flags.h"
#include "cmd/cli/text.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

DEFINE_string(script, "", "A pgbench script of yours, as the workload.");
DEFINE_string(schema, "",
              "A psql script that makes the tables for it. Default: pgbench's, at scale 10.");
DEFINE_string(svg, "pgbarge-bench.svg", "Where to write the chart, or empty.");

namespace pgbarge::bench {
namespace {

absl::StatusOr<std::string> ReadScript(absl::string_view flag, const std::string& path) {
  const std::string place = absl::StrFormat("%s \"%s\"", flag, path);
  ASSIGN_OR_RETURN(std::string text, Annotate(cli::ReadTextFile(path), place));
  if (absl::StripAsciiWhitespace(text).empty())
    return absl::InvalidArgumentError(place + " is empty");
  return text;
}

absl::StatusOr<Workload> ScriptWorkload() {
  constexpr uint64_t kScale = 10;
  Workload workload = {.name = "script", .schema = BankSchema(kScale), .script_scale = kScale};
  ASSIGN_OR_RETURN(workload.script, ReadScript("--script", FLAGS_script));
  if (!FLAGS_schema.empty()) {
    ASSIGN_OR_RETURN(workload.schema, ReadScript("--schema", FLAGS_schema));
    workload.script_scale = 1;
  }
  ASSIGN_OR_RETURN(workload.script_runs, CountFromFlag("--transactions", FLAGS_transactions));
  workload.title =
      absl::StrCat(cli::Count(workload.script_runs, "run"), " of ",
                   cli::Printable(std::filesystem::path(FLAGS_script).filename().string()));
  workload.table_bytes = kScale * 16 * kMiB + workload.script_runs * kKiB;
  return workload;
}

absl::StatusOr<std::vector<Workload>> WorkloadsFromFlags() {
  std::vector<Workload> workloads;
  if (FLAGS_script.empty() && !FLAGS_schema.empty()) {
    return absl::InvalidArgumentError("--schema needs a --script to run on it");
  }
  if (FLAGS_script.empty() || cli::WasGiven("workloads")) {
    std::optional<uint64_t> rows;
    if (!FLAGS_rows.empty()) {
      ASSIGN_OR_RETURN(rows, CountFromFlag("--rows", FLAGS_rows));
    }
    const std::vector<std::string> names = WorkloadNames();
    ASSIGN_OR_RETURN(const auto chosen, ChoicesFromFlag("--workloads", FLAGS_workloads, names));
    for (const size_t place : chosen) workloads.push_back(MakeWorkload(names[place], rows));
  }
  if (!FLAGS_script.empty()) {
    ASSIGN_OR_RETURN(workloads.emplace_back(), ScriptWorkload());
  }
  return workloads;
}

// Runs the comparison under the conditions that `workload` asks for.
absl::StatusOr<Comparison> Compare(const Workload& workload, Servers servers) {
  std::optional<OpenServers> own;
  if (workload.has_slow_disk) {
    ASSIGN_OR_RETURN(own, ServersFromFlags(DiskBytes(workload), servers.stop, /*slow_disk=*/true));
    servers = own->servers;
  }
  if (servers.round_trip == absl::ZeroDuration()) servers.round_trip = workload.round_trip;
  // The user's flags come last, and so win.
  servers.pgbarge_flags.insert(servers.pgbarge_flags.begin(), workload.pgbarge_flags.begin(),
                               workload.pgbarge_flags.end());
  ASSIGN_OR_RETURN(
      const std::vector<Runner> runners,
      RunnersFromFlags(RunnerNames().size(), servers.round_trip > absl::ZeroDuration()));
  return RunComparison(servers, workload, runners, FLAGS_runs);
}

absl::Status RunComparisons(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::vector<Workload> workloads, WorkloadsFromFlags());
  ASSIGN_OR_RETURN(const std::vector<Runner> runners, RunnersFromFlags(RunnerNames().size()));
  if (!FLAGS_script.empty() && runners.back().kind == Runner::Kind::kLoad) {
    return absl::InvalidArgumentError("--runners: a script has no prepared batches to load");
  }
  RETURN_IF_ERROR(CheckWritable(FLAGS_json));
  RETURN_IF_ERROR(CheckWritable(FLAGS_svg));
  uint64_t disk_bytes = 0;
  for (const Workload& workload : workloads) disk_bytes = std::max(disk_bytes, DiskBytes(workload));
  ASSIGN_OR_RETURN(OpenServers open, ServersFromFlags(disk_bytes, stop));

  std::cout << open.caption << "\n";
  std::vector<Comparison> comparisons;
  for (const Workload& workload : workloads) {
    std::cout << "\n" << workload.title << std::endl;
    ASSIGN_OR_RETURN(comparisons.emplace_back(), Compare(workload, open.servers));
    std::cout << "\n" << ComparisonTable(comparisons.back()) << std::flush;
    // Now, so that a later failure does not lose it.
    open.report["workloads"].push_back(ComparisonJson(comparisons.back()));
    RETURN_IF_ERROR(WriteResult(FLAGS_json, JsonText(open.report)));
    RETURN_IF_ERROR(WriteResult(FLAGS_svg, ComparisonChart(open.caption, comparisons)));
  }
  std::cout << "\nEvery target equals the source. Times are medians, and include start-up: the "
               "time until\nthe slot is read. Speed-ups are "
               "over \""
            << comparisons.front().Baseline().runner.Label() << "\".\n";
  for (const std::string& path : {FLAGS_json, FLAGS_svg}) {
    if (!path.empty()) std::cout << "Wrote " << path << "\n";
  }
  return absl::OkStatus();
}

}  // namespace

cli::Command WalCommand() {
  return {
      .name = "wal",
      .headline = "Catch-up time and WAL, beside the built-in subscriber.",
      .summary =
          "Writes a backlog on a source, and lets each runner catch up on it in turn: a "
          "subscription "
          "with text values and no streaming (stock), one with binary values and streaming "
          "(tuned), "
          "pgbarge row by row, and pgbarge. Fails if a target then differs from the source.",
      .example = "pgbarge-bench --workloads=bulk,tpcb --runners=tuned,pgbarge --rtt=140ms",
      .flags = WithServerFlags(
          {{"workloads", "LIST", "All, or some of " + absl::StrJoin(WorkloadNames(), ", ") + ".",
            "bulk"},
           {"rows", "COUNT",
            "How many rows change, such as 10M; for keyless, how many the table has. Default: "
            "1M for bulk, and for each other workload its own."},
           {"runners", "LIST",
            "All, or some of stock, tuned, row-by-row and pgbarge, and of the limits: send, "
            "send-in-two and "
            "decode time the source alone, and load the target.",
            "stock,tuned,row-by-row,pgbarge"},
           {"script", "FILE"},
           {"schema", "FILE"},
           {"transactions", "COUNT", "How often the script runs.", "100k"},
           {"svg", "FILE"}}),
      .run = [](const std::stop_token& stop) { return FailIfStopped(RunComparisons(stop), stop); }};
}

}  // namespace pgbarge::bench
