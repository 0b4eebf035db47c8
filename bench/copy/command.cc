#include <iostream>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/commands.h"
#include "bench/copy/workloads.h"
#include "bench/harness/flags.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"

DEFINE_string(sequences, "1000", "How many to cut over.");
DEFINE_string(pgcopydb, "/usr/bin/pgcopydb", "Its path, or empty to leave it out.");
DEFINE_bool(verbose, false, "Repeat what the programs print.");

namespace pgbarge::bench {
namespace {

struct Scenario {
  std::string title;
  absl::StatusOr<Scores> (*run)(const Programs& programs, uint64_t size, int runs);
  uint64_t size;
};

absl::StatusOr<std::vector<Scenario>> ChosenWorkloads() {
  ASSIGN_OR_RETURN(const uint64_t rows, CountFromFlag("--rows", FLAGS_rows));
  ASSIGN_OR_RETURN(const uint64_t tables, CountFromFlag("--tables", FLAGS_tables));
  ASSIGN_OR_RETURN(const uint64_t sequences, CountFromFlag("--sequences", FLAGS_sequences));
  const std::vector<Scenario> all = {
      {absl::StrFormat("One table of %d rows, with three indexes", rows), &CopyLargeTable, rows},
      {absl::StrFormat("%d tables of 100 rows", tables), &CopySmallTables, tables},
      {absl::StrFormat("A cutover with %d sequences", sequences), &CutOverSequences, sequences}};
  ASSIGN_OR_RETURN(const auto places,
                   ChoicesFromFlag("--workloads", FLAGS_workloads, {"large", "small", "cutover"}));
  std::vector<Scenario> chosen;
  chosen.reserve(places.size());
  for (const size_t place : places) chosen.push_back(all[place]);
  return chosen;
}

absl::Status RunCopy(const std::stop_token& /*stop*/) {
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  ASSIGN_OR_RETURN(const std::vector<Scenario> workloads, ChosenWorkloads());
  ASSIGN_OR_RETURN(const std::string pgbarge, PgbargeFromFlags());
  ASSIGN_OR_RETURN(const sandbox::ClusterPair servers,
                   sandbox::StartClusterPair(FLAGS_pg_bin, FLAGS_shared_buffers));
  const Programs::Options options = {.pgbarge = pgbarge,
                                     .pgbarge_flags = MoreFlagsForPgbarge(),
                                     .pgcopydb = FLAGS_pgcopydb,
                                     .verbose = FLAGS_verbose};
  ASSIGN_OR_RETURN(const Programs programs, Programs::Create(servers, options));
  std::cout << absl::StreamFormat("PostgreSQL %s, shared_buffers = %s, %d cores, %d run(s)\n",
                                  servers.version, FLAGS_shared_buffers,
                                  std::thread::hardware_concurrency(), FLAGS_runs);
  for (const Scenario& workload : workloads) {
    std::cout << "\n" << workload.title << std::endl;
    ASSIGN_OR_RETURN(const Scores scores, workload.run(programs, workload.size, FLAGS_runs));
    std::cout << scores.Table() << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace

cli::Command CopyCommand() {
  return {.name = "copy",
          .headline = "The initial copy, verify and cutover, beside pgcopydb and pg_dump.",
          .summary = "Times the steps of a migration on two throwaway clusters.",
          .example = "pgbarge-bench copy --workloads=large --rows=10M",
          .flags = {{"workloads", "LIST", "All, or some of large, small and cutover.", "all"},
                    {"rows", "COUNT", "Of the large table.", "4M"},
                    {"tables", "COUNT"},
                    {"sequences", "COUNT"},
                    {"runs", "COUNT"},
                    {"pg_bin", "DIRECTORY"},
                    {"shared_buffers", "SIZE"},
                    {"pgbarge", "PATH"},
                    {"pgbarge_flags", "FLAGS"},
                    {"pgcopydb", "PATH"},
                    {"verbose", ""}},
          .run = &RunCopy,
          .heeds_stop = false};
}

}  // namespace pgbarge::bench
