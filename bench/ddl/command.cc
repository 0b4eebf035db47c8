#include <algorithm>
#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/commands.h"
#include "bench/ddl/migrations.h"
#include "bench/harness/flags.h"
#include "lib/base/status.h"

namespace pgbarge::bench {
namespace {

struct DdlWorkload {
  absl::StatusOr<std::vector<DdlTimes>> (*run)(const Programs& programs, uint64_t size, int runs);
  std::vector<uint64_t> sizes;
};

absl::Status RunDdl(const std::stop_token& /*stop*/) {
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  ASSIGN_OR_RETURN(const uint64_t rows, CountFromFlag("--rows", FLAGS_rows));
  ASSIGN_OR_RETURN(const uint64_t tables, CountFromFlag("--tables", FLAGS_tables));
  const auto part = [&](uint64_t parts) { return std::max<uint64_t>(1, tables / parts); };
  const std::vector<DdlWorkload> workloads = {{&TimeSmallCommands, {part(10), tables}},
                                              {&TimeRewrite, {rows}},
                                              {&TimePartitions, {part(4), part(2), tables}}};
  ASSIGN_OR_RETURN(const auto chosen, ChoicesFromFlag("--workloads", FLAGS_workloads,
                                                      {"small", "rewrite", "partitions"}));
  ASSIGN_OR_RETURN(const std::string pgbarge, PgbargeFromFlags());
  ASSIGN_OR_RETURN(const sandbox::ClusterPair servers,
                   sandbox::StartClusterPair(FLAGS_pg_bin, FLAGS_shared_buffers));
  ASSIGN_OR_RETURN(
      const Programs programs,
      Programs::Create(servers, {.pgbarge = pgbarge, .pgbarge_flags = MoreFlagsForPgbarge()}));
  std::cout << absl::StreamFormat("PostgreSQL %s, shared_buffers = %s, %d cores, %d run(s)\n\n",
                                  servers.version, FLAGS_shared_buffers,
                                  std::thread::hardware_concurrency(), FLAGS_runs)
            << absl::StreamFormat("%-42s%12s%14s%11s", "Milliseconds", "no capture", "with capture",
                                  "applied")
            << std::endl;
  for (const size_t place : chosen) {
    for (const uint64_t size : workloads[place].sizes) {
      ASSIGN_OR_RETURN(const auto lines, workloads[place].run(programs, size, FLAGS_runs));
      for (const DdlTimes& line : lines) {
        std::cout << absl::StreamFormat("%-42s%12.1f%14.1f%11.1f", line.command, line.plain,
                                        line.captured, line.applied)
                  << std::endl;
      }
    }
  }
  std::cout << "\nEvery target equals the source.\n";
  return absl::OkStatus();
}

}  // namespace

cli::Command DdlCommand() {
  return {.name = "ddl",
          .headline = "What the capture of schema changes costs the source, and their apply.",
          .summary =
              "Runs the same DDL in two databases of a throwaway cluster, of which one is "
              "replicated, and then times replicate as it catches up.",
          .example = "pgbarge-bench ddl --workloads=small --tables=5000",
          .flags = {{"workloads", "LIST", "All, or some of small, rewrite and partitions.", "all"},
                    {"tables", "COUNT", "The most tables, and the most partitions.", "2000"},
                    {"rows", "COUNT", "Of the table that is rewritten.", "2M"},
                    {"runs", "COUNT"},
                    {"pg_bin", "DIRECTORY"},
                    {"shared_buffers", "SIZE"},
                    {"pgbarge", "PATH"},
                    {"pgbarge_flags", "FLAGS"}},
          .run = &RunDdl,
          .heeds_stop = false};
}

}  // namespace pgbarge::bench
