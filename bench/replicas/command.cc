// pgbarge-bench replicas: what renames and shares cost in a catch-up, and what a repair costs.
#include <iostream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/catchup/server_flags.h"
#include "bench/catchup/workloads.h"
#include "bench/commands.h"
#include "bench/harness/flags.h"
#include "bench/harness/scores.h"
#include "lib/base/status.h"
#include "lib/sandbox/cluster_pair.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kSource = "origin";
constexpr uint64_t kDamagedRows = 1000;
constexpr int kDiffers = 3;  // The exit code of verify.

// Runs pgbarge from database kSource into databases of the target, each under a slot of its name.
struct Replicas {
  absl::StatusOr<support::Cost> Run(const std::string& target, std::vector<std::string> arguments,
                                    int exit_code = 0) const {
    arguments.insert(arguments.begin(), pgbarge);
    arguments.push_back("--slot=" + target);
    ASSIGN_OR_RETURN(
        support::Process process,
        support::Process::Start(arguments, {"PGBARGE_SOURCE=" + servers.source->Uri(kSource),
                                            "PGBARGE_TARGET=" + servers.target->Uri(target)}));
    const absl::Status ended = process.Wait(stop).status();
    if (process.exit_code() == exit_code) return process.cost();
    return ended.ok() ? absl::UnknownError("pgbarge has found no difference") : ended;
  }

  absl::StatusOr<pg::Connection> Copy(const std::string& target,
                                      std::vector<std::string> flags) const {
    ASSIGN_OR_RETURN(pg::Connection connection,
                     sandbox::CreateDatabase(*servers.target, target, stop));
    flags.insert(flags.begin(), {"replicate", "--endpos=now", "--keyless=full",
                                 "--pg-dump=" + servers.bin_directory});
    RETURN_IF_ERROR(Run(target, flags).status());
    return connection;
  }

  const sandbox::ClusterPair& servers;
  std::string pgbarge;
  std::stop_token stop;
};

absl::Status CatchUpOnce(const Replicas& replicas, const Workload& workload, bool mapped_first,
                         Scores& scores) {
  ASSIGN_OR_RETURN(pg::Connection source,
                   sandbox::CreateDatabase(*replicas.servers.source, kSource, replicas.stop));
  RETURN_IF_ERROR(source.Run(workload.schema));
  ASSIGN_OR_RETURN(pg::Connection target, replicas.Copy("plain", {}));
  RETURN_IF_ERROR(
      replicas.Copy("mapped", {"--rename-schema=public=other", "--shared-by=site=7"}).status());
  const Workload::Rows& rows = workload.inserts.front();
  RETURN_IF_ERROR(source.Run("SET synchronous_commit = off"));
  RETURN_IF_ERROR(source.Run(workload.transactions.empty()
                                 ? absl::StrCat("INSERT INTO ", rows.table, " ", rows.query)
                                 : workload.transactions));
  RETURN_IF_ERROR(source.Run("CHECKPOINT"));
  for (const bool is_mapped : {mapped_first, !mapped_first}) {
    const std::string name = is_mapped ? "mapped" : "plain";
    RETURN_IF_ERROR(target.Run("CHECKPOINT"));
    ASSIGN_OR_RETURN(const support::Cost cost, replicas.Run(name, {"replicate", "--endpos=now"}));
    scores.Add(name, cost);
    RETURN_IF_ERROR(replicas.Run(name, {"verify"}).status());
    RETURN_IF_ERROR(replicas.Run(name, {"drop"}).status());
  }
  return absl::OkStatus();
}

absl::Status Repair(const Replicas& replicas, uint64_t rows) {
  const Workload workload = MakeWorkload("bulk", rows);
  ASSIGN_OR_RETURN(pg::Connection source,
                   sandbox::CreateDatabase(*replicas.servers.source, kSource, replicas.stop));
  RETURN_IF_ERROR(source.Run(
      absl::StrCat(workload.schema, "INSERT INTO bench_copy ", workload.inserts.front().query)));
  RETURN_IF_ERROR(source.Run("VACUUM ANALYZE"));
  ASSIGN_OR_RETURN(pg::Connection target, replicas.Copy("plain", {}));
  const uint64_t step = std::max<uint64_t>(rows / kDamagedRows, 1);
  Scores scores;
  for (int run = 0; run < FLAGS_runs; ++run) {
    RETURN_IF_ERROR(
        target.Run(absl::StrCat("UPDATE bench_copy SET val = -1 WHERE id % ", step, " = 0")));
    ASSIGN_OR_RETURN(const support::Cost before, replicas.Run("plain", {"verify"}, kDiffers));
    scores.Add("verify", before);
    ASSIGN_OR_RETURN(const support::Cost repair, replicas.Run("plain", {"verify", "--repair"}));
    scores.Add("verify --repair", repair);
    ASSIGN_OR_RETURN(const support::Cost after, replicas.Run("plain", {"verify"}));
    scores.Add("verify, once equal", after);
  }
  std::cout << absl::StreamFormat("\nRepairing %d rows of %d\n%s", rows / step, rows,
                                  scores.Table());
  return absl::OkStatus();
}

absl::Status RunReplicas(const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  ASSIGN_OR_RETURN(const std::string pgbarge, PgbargeFromFlags());
  ASSIGN_OR_RETURN(const uint64_t rows, CountFromFlag("--rows", FLAGS_rows));
  const std::vector<std::string> names = {"bulk", "tpcb", "repair"};
  ASSIGN_OR_RETURN(const std::vector<size_t> chosen,
                   ChoicesFromFlag("--workloads", FLAGS_workloads, names));
  ASSIGN_OR_RETURN(const sandbox::ClusterPair servers,
                   sandbox::StartClusterPair(FLAGS_pg_bin, FLAGS_shared_buffers, stop));
  std::cout << absl::StreamFormat("PostgreSQL %s, %d cores\n", servers.version,
                                  std::thread::hardware_concurrency());
  const Replicas replicas = {servers, pgbarge, stop};
  for (const size_t index : chosen) {
    if (names[index] == "repair") return Repair(replicas, rows);
    const Workload workload =
        MakeWorkload(names[index], std::max<uint64_t>(rows / (index == 0 ? 5 : 25), 1));
    Scores scores;
    for (int run = 0; run < FLAGS_runs; ++run)
      RETURN_IF_ERROR(CatchUpOnce(replicas, workload, run % 2 == 1, scores));
    std::cout << "\n" << workload.title << "\n" << scores.Table() << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace

cli::Command ReplicasCommand() {
  return {
      .name = "replicas",
      .headline = "What renames, shares and a repair cost.",
      .summary =
          "Catches up on two throwaway clusters, without and with --rename-schema and --shared-by. "
          "Then times a repair of 1,000 rows beside a plain verify.",
      .example = "pgbarge-bench replicas --workloads=repair --rows=1M",
      .flags =
          {{"workloads", "NAMES", "Of bulk, tpcb and repair.", "all"},
           {"rows", "COUNT",
            "The rows of the table to repair. bulk makes a fifth as many changes, and tpcb a 25th.",
            "10M"},
           {"runs", "COUNT"},
           {"pg_bin", "DIRECTORY"},
           {"shared_buffers", "SIZE"},
           {"pgbarge", "PATH"}},
      .run = [](const std::stop_token& stop) { return FailIfStopped(RunReplicas(stop), stop); }};
}

}  // namespace pgbarge::bench
