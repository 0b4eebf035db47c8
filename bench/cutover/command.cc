#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/catchup/server_flags.h"
#include "bench/commands.h"
#include "bench/cutover/switch_under_load.h"
#include "bench/harness/flags.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"

DEFINE_string(load, "1000", "pgbench's transactions per second.");

namespace pgbarge::bench {
namespace {

absl::Status RunCutover(const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  SwitchLoad load = {.time = absl::Seconds(FLAGS_seconds)};
  ASSIGN_OR_RETURN(load.pgbarge, PgbargeFromFlags());
  ASSIGN_OR_RETURN(load.tables, CountFromFlag("--tables", FLAGS_tables));
  ASSIGN_OR_RETURN(load.rate, CountFromFlag("--load", FLAGS_load));
  ASSIGN_OR_RETURN(const sandbox::ClusterPair servers,
                   sandbox::StartClusterPair(FLAGS_pg_bin, FLAGS_shared_buffers, stop));
  std::cout << absl::StreamFormat(
                   "PostgreSQL %s, %d cores; %d transactions/s through PgBouncer, %d tables, %d "
                   "sequences\n\n"
                   "%14s%14s%12s%18s\n",
                   servers.version, std::thread::hardware_concurrency(), load.rate, load.tables,
                   load.tables * kSequencesPerTable, "on the source", "on the target", "pause, ms",
                   "longest wait, ms")
            << std::flush;
  absl::Duration longest;
  for (int run = 0; run < FLAGS_runs; ++run) {
    ASSIGN_OR_RETURN(const SwitchResult result, SwitchUnderLoad(servers, load, stop));
    longest = std::max(longest, result.longest_wait);
    std::cout << absl::StreamFormat("%14d%14d%12.0f%18.0f\n", result.on_source, result.on_target,
                                    absl::ToDoubleMilliseconds(result.pause),
                                    absl::ToDoubleMilliseconds(result.longest_wait))
              << std::flush;
  }
  std::cout << absl::StreamFormat(
      "\nNo transaction failed, and none was lost. The longest wait was %.0f ms.\n",
      absl::ToDoubleMilliseconds(longest));
  return absl::OkStatus();
}

}  // namespace

cli::Command CutoverCommand() {
  return {
      .name = "cutover",
      .headline = "How long clients wait in a switch at PgBouncer.",
      .summary =
          "Runs pgbench through PgBouncer on two throwaway clusters, switches with pgbarge "
          "cutover, and checks that the target has every transaction once.",
      .example = "pgbarge-bench cutover --load=2000 --tables=50",
      .flags = {{"load", "COUNT"},
                {"tables", "COUNT", "How many tables it writes, each with five sequences.", "200"},
                {"seconds", "COUNT", "How long pgbench runs.", "10"},
                {"runs", "COUNT"},
                {"pg_bin", "DIRECTORY"},
                {"shared_buffers", "SIZE"},
                {"pgbarge", "PATH"}},
      .run = [](const std::stop_token& stop) { return FailIfStopped(RunCutover(stop), stop); }};
}

}  // namespace pgbarge::bench
