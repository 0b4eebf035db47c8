#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "bench/commands.h"
#include "bench/harness/flags.h"
#include "bench/harness/scores.h"
#include "lib/base/status.h"
#include "lib/sandbox/cluster_pair.h"
#include "tests/support/brokers.h"
#include "tests/support/process.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kDatabase = "bench";
constexpr const char* kRow = "g, g % 1000, md5(g::text), g / 100.0, now()";

struct Written {
  bool operator==(const Written&) const = default;

  uint64_t inserts = 0;
  size_t hash = 0;
};

Written ReadInserts(const std::string& path) {
  Written written;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!absl::StartsWith(line, R"({"action":"I")")) continue;
    ++written.inserts;
    written.hash = std::hash<std::string>()(line) + 31 * written.hash;
  }
  return written;
}

// Each runner reads its own copy of one slot. A file is synced, and a broker starts empty.
class JsonRace {
 public:
  JsonRace(const sandbox::Cluster& cluster, pg::Connection& source)
      : source_(source),
        address_(absl::StrFormat("host=127.0.0.1 port=%d user=postgres dbname=%s", cluster.port(),
                                 kDatabase)),
        password_("PGPASSWORD=" + cluster.password()),
        path_(cluster.directory() + "/lines.jsonl") {}

  absl::StatusOr<Scores> Run(const std::string& load, uint64_t rows) {
    RETURN_IF_ERROR(
        source_.Run("CREATE TABLE t (id bigint PRIMARY KEY, n int, name text, price numeric(12,2), "
                    "at timestamptz); CREATE PUBLICATION p FOR TABLE t"));
    RETURN_IF_ERROR(
        source_.Run("SELECT pg_create_logical_replication_slot('backlog', 'pgoutput')"));
    RETURN_IF_ERROR(source_.Run("SET synchronous_commit = off"));
    RETURN_IF_ERROR(source_.Run(load));
    RETURN_IF_ERROR(source_.Run("CHECKPOINT"));
    ASSIGN_OR_RETURN(const pg::Result position,
                     source_.Execute("SELECT pg_current_wal_flush_lsn()"));
    const std::string end = "--endpos=" + position.front().Text(0);

    ASSIGN_OR_RETURN(const std::string pgbarge, PgbargeFromFlags());
    const auto stream = [&](std::vector<std::string> command) {
      command.insert(command.begin(), {pgbarge, "stream", "--source=" + address_, "--slot=run",
                                       "--publication=p", end});
      return command;
    };
    Scores scores;
    for (int run = 0; run < FLAGS_runs; ++run) {
      RETURN_IF_ERROR(Time("pgbarge stream", "pgoutput", stream({"--to=" + path_}), scores));
      const Written ours = ReadInserts(path_);
      RETURN_IF_ERROR(
          Time("pg_recvlogical + wal2json", "wal2json",
               {FLAGS_pg_bin + "/pg_recvlogical", "--dbname=" + address_, "--slot=run", "--start",
                "--no-loop", "--option=format-version=2", "--file=" + path_, end},
               scores));
      if (ours.inserts != rows || ours != ReadInserts(path_)) {
        return absl::DataLossError("the two did not write the same line for each row");
      }
      RETURN_IF_ERROR(Time("debezium, to a file", "pgoutput",
                           stream({"--to=" + path_, "--format=debezium"}), scores));
      const support::KafkaMock kafka;
      RETURN_IF_ERROR(Time("debezium, to Kafka's mock", "pgoutput",
                           stream({"--to=kafka://" + kafka.address()}), scores));
      ASSIGN_OR_RETURN(const uint64_t in_kafka, kafka.Count("run.public.t"));
      ASSIGN_OR_RETURN(const auto nats, support::NatsServer::Create(path_ + ".nats"));
      RETURN_IF_ERROR(Time("debezium, to NATS", "pgoutput",
                           stream({"--to=nats://" + nats->address()}), scores));
      ASSIGN_OR_RETURN(const uint64_t in_nats, nats->Count("run"));
      if (in_kafka != rows || in_nats != rows)
        return absl::DataLossError("a broker did not get one message for each row");
    }
    RETURN_IF_ERROR(source_.Run("SELECT pg_drop_replication_slot('backlog')"));
    return scores;
  }

 private:
  absl::Status Time(const std::string& runner, const std::string& plugin,
                    const std::vector<std::string>& command, Scores& scores) {
    std::filesystem::remove(path_);
    RETURN_IF_ERROR(
        source_
            .Query("SELECT pg_copy_logical_replication_slot('backlog', 'run', false, $1)", {plugin})
            .status());
    ASSIGN_OR_RETURN(support::Process process, support::Process::Start(command, {password_}));
    ASSIGN_OR_RETURN(const support::Cost cost, process.Wait());
    scores.Add(runner, cost);
    return source_.Run(R"(SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots;
                          SELECT pg_drop_replication_slot('run');
                          DROP PUBLICATION IF EXISTS pgbarge_has_read_run)");
  }

  pg::Connection& source_;
  std::string address_;
  std::string password_;
  std::string path_;
};

// Some releases load only the output plugins that a setting lists.
absl::Status AllowWal2Json(const sandbox::Cluster& cluster) {
  ASSIGN_OR_RETURN(pg::Connection server,
                   pg::Connection::Open({.connection_string = cluster.Uri()}));
  ASSIGN_OR_RETURN(
      const pg::Result setting,
      server.Execute("SELECT FROM pg_settings WHERE name = 'output_plugin_libraries'"));
  return setting.empty()
             ? absl::OkStatus()
             : server.Run("ALTER ROLE ALL SET output_plugin_libraries = pgoutput, wal2json");
}

absl::Status RunStream(const std::stop_token& /*stop*/) {
  RETURN_IF_ERROR(CheckRunsAndSeconds());
  ASSIGN_OR_RETURN(const uint64_t bulk_rows, CountFromFlag("--rows", FLAGS_rows));
  ASSIGN_OR_RETURN(const uint64_t transactions,
                   CountFromFlag("--transactions", FLAGS_transactions));
  ASSIGN_OR_RETURN(const sandbox::ClusterPair servers,
                   sandbox::StartClusterPair(FLAGS_pg_bin, "256MB"));
  RETURN_IF_ERROR(AllowWal2Json(*servers.source));
  std::cout << absl::StreamFormat("PostgreSQL %s, %d cores, %d run(s)\n", servers.version,
                                  std::thread::hardware_concurrency(), FLAGS_runs);
  const auto compare = [&](const char* title, uint64_t rows, const std::string& load) {
    std::cout << "\n" << rows << title << std::endl;
    ASSIGN_OR_RETURN(pg::Connection source, sandbox::CreateDatabase(*servers.source, kDatabase));
    ASSIGN_OR_RETURN(const Scores scores, JsonRace(*servers.source, source).Run(load, rows));
    std::cout << scores.Table() << std::flush;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(compare(
      " rows in one transaction", bulk_rows,
      absl::StrFormat("INSERT INTO t SELECT %s FROM generate_series(1, %d) g", kRow, bulk_rows)));
  return compare(
      " transactions of one row", transactions,
      absl::StrFormat(
          "DO $$ BEGIN FOR g IN 1..%d LOOP INSERT INTO t VALUES (%s); COMMIT; END LOOP; END $$",
          transactions, kRow));
}

}  // namespace

cli::Command StreamCommand() {
  return {.name = "stream",
          .headline = "pgbarge stream, beside pg_recvlogical with wal2json.",
          .summary =
              "Times a backlog on a throwaway cluster into a file, into librdkafka's mock cluster, "
              "and into nats-server.",
          .example = "pgbarge-bench stream --runs=5",
          .flags = {{"rows", "COUNT", "Of the one bulk transaction.", "1M"},
                    {"transactions", "COUNT", "How many of one row.", "300k"},
                    {"runs", "COUNT"},
                    {"pg_bin", "DIRECTORY", "The programs of a server that has wal2json.",
                     "/usr/lib/postgresql/15/bin"},
                    {"pgbarge", "PATH"}},
          .run = &RunStream,
          .heeds_stop = false};
}

}  // namespace pgbarge::bench
