#include "bench/bulk_load.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "lib/pg/quote.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::bench {
namespace {

constexpr const char* kTableSql =
    "CREATE TABLE bench_copy (id bigint PRIMARY KEY, val float8, payload text, ts timestamptz)";

absl::StatusOr<pg::Connection> CreateTable(const sandbox::Cluster& cluster,
                                           const std::string& database_name,
                                           const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection database, CreateDatabase(cluster, database_name, stop));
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

  RETURN_IF_ERROR(CheckSameRows(source, target));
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

absl::StatusOr<BulkLoadResult> RaceBulkLoad(const Servers& servers, uint64_t rows,
                                            const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, CreateTable(*servers.source, "source", stop));
  ASSIGN_OR_RETURN(pg::Connection subscriber, CreateTable(*servers.target, "built_in", stop));
  ASSIGN_OR_RETURN(pg::Connection target, CreateTable(*servers.target, "pgbarge", stop));

  const auto run_pgbarge = [&] {
    RETURN_IF_ERROR(replicator::Replicate({.source = servers.source->Uri("source"),
                                           .target = servers.target->Uri("pgbarge"),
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
                      pg::QuoteLiteral(servers.source->Uri("source")),
                      subscriber.server_version() >= 160000 ? "parallel" : "on")));

  RETURN_IF_ERROR(Load(source, servers.source->directory() + "/rows", rows));
  RETURN_IF_ERROR(source.Run("CHECKPOINT"));

  BulkLoadResult result;
  ASSIGN_OR_RETURN(result.built_in,
                   Measure(source, subscriber, [&] { return RunSubscription(subscriber); }));
  ASSIGN_OR_RETURN(result.pgbarge, Measure(source, target, run_pgbarge));
  return result;
}

}  // namespace pgbarge::bench
