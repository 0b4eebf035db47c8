// Times a migration's steps beside pgcopydb and pg_dump. Run it with: tools/dev bench migration

#include <iostream>
#include <thread>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "bench/main.h"
#include "bench/migration_workloads.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"

DEFINE_string(workloads, "large,small,cutover", "Which to run, separated by commas.");
DEFINE_int32(runs, 3, "How often each runner takes its turn.");
DEFINE_uint64(rows, 4000000, "Of the large table.");
DEFINE_uint64(tables, 2000, "How many small tables.");
DEFINE_uint64(sequences, 1000, "How many to cut over.");
DEFINE_string(pgbarge, "cmd/pgbarge/pgbarge", "The program to measure.");
DEFINE_string(pgbarge_flags, "",
              "More --flag=value for it, separated by spaces. Each command takes those it knows.");
DEFINE_string(pgcopydb, "/usr/bin/pgcopydb", "Its path, or empty to leave it out.");
DEFINE_string(pg_bin, "", "The directory of PostgreSQL's programs, as for pgbarge demo.");
DEFINE_string(shared_buffers, "1GB", "Of each server.");
DEFINE_bool(verbose, false, "Repeat what the programs print.");

namespace pgbarge::bench {
namespace {

struct Workload {
  absl::string_view name;
  std::string title;
  absl::StatusOr<Scores> (*run)(const Tools& tools, uint64_t size, int runs);
  uint64_t size;
};

absl::StatusOr<std::vector<Workload>> ChosenWorkloads() {
  const std::vector<Workload> all = {
      {"large", absl::StrFormat("One table of %d rows, with three indexes", FLAGS_rows),
       &CopyLargeTable, FLAGS_rows},
      {"small", absl::StrFormat("%d tables of 100 rows", FLAGS_tables), &CopySmallTables,
       FLAGS_tables},
      {"cutover", absl::StrFormat("A cutover with %d sequences", FLAGS_sequences),
       &CutOverSequences, FLAGS_sequences}};
  std::vector<Workload> chosen;
  for (const absl::string_view name : absl::StrSplit(FLAGS_workloads, ',')) {
    const auto found = absl::c_find_if(all, [&](const Workload& one) { return one.name == name; });
    if (found == all.end()) {
      return absl::InvalidArgumentError("--workloads takes some of large,small,cutover");
    }
    if (found->size == 0 || FLAGS_runs < 1) {
      return absl::InvalidArgumentError("--runs, --rows, --tables and --sequences start at 1");
    }
    chosen.push_back(*found);
  }
  return chosen;
}

absl::Status Run() {
  ASSIGN_OR_RETURN(const std::vector<Workload> workloads, ChosenWorkloads());
  ASSIGN_OR_RETURN(const Servers servers, StartServers(FLAGS_pg_bin, FLAGS_shared_buffers));
  const Tools::Options options = {
      .pgbarge = FLAGS_pgbarge,
      .pgbarge_flags = absl::StrSplit(FLAGS_pgbarge_flags, ' ', absl::SkipEmpty()),
      .pgcopydb = FLAGS_pgcopydb,
      .verbose = FLAGS_verbose};
  ASSIGN_OR_RETURN(const Tools tools, Tools::Create(servers, options));
  std::cout << absl::StreamFormat("PostgreSQL %s, shared_buffers = %s, %d cores, %d run(s)\n",
                                  servers.version, FLAGS_shared_buffers,
                                  std::thread::hardware_concurrency(), FLAGS_runs);
  for (const Workload& workload : workloads) {
    std::cout << "\n" << workload.title << std::endl;
    ASSIGN_OR_RETURN(const Scores scores, workload.run(tools, workload.size, FLAGS_runs));
    std::cout << scores.Table() << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace pgbarge::bench

int main(int argc, char** argv) {
  return pgbarge::bench::Main("migration", "times a migration's steps on two throwaway clusters",
                              argc, argv, &pgbarge::bench::Run);
}
