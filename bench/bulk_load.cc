#include "bench/bulk_load.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "lib/pg/quote.h"
#include "lib/replicator/replicator.h"
#include "lib/sandbox/cluster.h"
#include "lib/sandbox/digest.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kTableSql =
    "CREATE TABLE bench_copy (id bigint PRIMARY KEY, val float8, payload text, ts timestamptz)";

absl::StatusOr<pg::Connection> CreateDatabase(const sandbox::Cluster& cluster,
                                              const std::string& name,
                                              const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection admin,
                   pg::Connection::Open({.connection_string = cluster.Uri(), .stop = stop}));
  RETURN_IF_ERROR(admin.Run("CREATE DATABASE " + pg::QuoteIdentifier(name)));
  ASSIGN_OR_RETURN(pg::Connection database,
                   pg::Connection::Open({.connection_string = cluster.Uri(name), .stop = stop}));
  RETURN_IF_ERROR(database.Run(kTableSql));
  return database;
}

absl::Status Load(pg::Connection& source, const std::string& scratch_file, uint64_t rows) {
  return source.Run(absl::StrFormat(R"(
      COPY (SELECT n, n / 7.0::float8, md5(n::text), timestamptz '2026-01-01' + n * interval '1 s'
            FROM generate_series(1, %1$d::bigint) n) TO %2$s (FORMAT binary);
      COPY bench_copy FROM %2$s (FORMAT binary))",
                                    rows, pg::QuoteLiteral(scratch_file)));
}

absl::StatusOr<uint64_t> WalPosition(pg::Connection& server) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   server.Execute("SELECT pg_current_wal_insert_lsn() - '0/0'"));
  return result.front().Int(0);
}

// Times `catch_up`, and then checks its work.
absl::StatusOr<CatchUp> Measure(pg::Connection& source, pg::Connection& target,
                                absl::FunctionRef<absl::Status()> catch_up) {
  RETURN_IF_ERROR(target.Run("CHECKPOINT"));
  ASSIGN_OR_RETURN(const uint64_t wal_before, WalPosition(target));
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(catch_up());
  const absl::Duration time = MonotonicNow() - start;
  ASSIGN_OR_RETURN(const uint64_t wal_after, WalPosition(target));

  ASSIGN_OR_RETURN(const auto expected, sandbox::DigestTables(source));
  ASSIGN_OR_RETURN(const auto actual, sandbox::DigestTables(target));
  if (actual != expected)
    return absl::DataLossError("the target's table differs from the source's");
  return CatchUp{.time = time, .target_wal_bytes = wal_after - wal_before};
}

absl::Status RunSubscription(pg::Connection& target) {
  RETURN_IF_ERROR(target.Run("ALTER SUBSCRIPTION built_in ENABLE"));
  // Its origin moves when the load commits. Polling the table would scan the uncommitted rows.
  while (true) {
    ASSIGN_OR_RETURN(const pg::Result moved, target.Execute(R"(
        SELECT FROM pg_replication_origin_status WHERE remote_lsn > '0/0')"));
    if (!moved.empty()) return target.Run("ALTER SUBSCRIPTION built_in DISABLE");
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(10), target.stop()));
  }
}

}  // namespace

absl::StatusOr<BulkLoadResult> RaceBulkLoad(const std::string& bin_directory, uint64_t rows,
                                            const std::stop_token& stop) {
  LOG(INFO) << "starting two throwaway clusters";
  // No checkpoint or vacuum may fall into one runner's time, nor a pause before the worker starts.
  sandbox::ClusterOptions options = {.bin_directory = bin_directory,
                                     .settings = {{"shared_buffers", "256MB"},
                                                  {"max_wal_size", "16GB"},
                                                  {"checkpoint_timeout", "1h"},
                                                  {"autovacuum", "off"},
                                                  {"wal_retrieve_retry_interval", "10ms"}}};
  ASSIGN_OR_RETURN(const auto targets, sandbox::Cluster::Create(options));
  options.settings["wal_level"] = "logical";
  ASSIGN_OR_RETURN(const auto sources, sandbox::Cluster::Create(options));
  ASSIGN_OR_RETURN(pg::Connection source, CreateDatabase(*sources, "source", stop));
  ASSIGN_OR_RETURN(pg::Connection subscriber, CreateDatabase(*targets, "built_in", stop));
  ASSIGN_OR_RETURN(pg::Connection target, CreateDatabase(*targets, "pgbarge", stop));

  const auto run_pgbarge = [&] {
    RETURN_IF_ERROR(replicator::Replicate({.source = sources->Uri("source"),
                                           .target = targets->Uri("pgbarge"),
                                           .copy_data = false,
                                           .end = replicator::Now()},
                                          stop)
                        .status());
    return CheckStop(stop);
  };
  RETURN_IF_ERROR(run_pgbarge());
  RETURN_IF_ERROR(subscriber.Run(
      absl::StrFormat("CREATE SUBSCRIPTION built_in CONNECTION %s PUBLICATION pgbarge "
                      "WITH (enabled = false, copy_data = false, binary = true, streaming = %s)",
                      pg::QuoteLiteral(sources->Uri("source")),
                      subscriber.server_version() >= 160000 ? "parallel" : "on")));

  LOG(INFO) << "loading " << rows << " rows into the source";
  RETURN_IF_ERROR(Load(source, sources->directory() + "/rows", rows));
  RETURN_IF_ERROR(source.Run("CHECKPOINT"));

  BulkLoadResult result = {.server_version = source.Setting("server_version")};
  LOG(INFO) << "catching up with the built-in subscription";
  ASSIGN_OR_RETURN(result.built_in,
                   Measure(source, subscriber, [&] { return RunSubscription(subscriber); }));
  LOG(INFO) << "catching up with pgbarge";
  ASSIGN_OR_RETURN(result.pgbarge, Measure(source, target, run_pgbarge));
  return result;
}

}  // namespace pgbarge::bench
