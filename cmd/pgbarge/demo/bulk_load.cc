#include "cmd/pgbarge/demo/bulk_load.h"

#include <iostream>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/quote.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

constexpr const char* kBulkDatabase = "bulk";
constexpr const char* kSubscriberDatabase = "bulk_subscriber";

// A row in load_done follows the load, and shows that a target has caught up.
constexpr const char* kBulkSchema = R"(
    CREATE TABLE reading (id bigint PRIMARY KEY, value float8 DEFAULT random(),
                          payload text DEFAULT md5(random()::text),
                          taken timestamptz DEFAULT clock_timestamp());
    CREATE TABLE load_done (done bool PRIMARY KEY))";

struct CatchUpCost {
  double seconds = 0;
  uint64_t wal_bytes = 0;
};

absl::StatusOr<int64_t> WalBytes(pg::Connection& server) {
  ASSIGN_OR_RETURN(const pg::Result lsn,
                   server.Execute("SELECT pg_current_wal_insert_lsn() - '0/0'"));
  return lsn.front().Int(0);
}

// Runs `catch_up` after a checkpoint, so that both runs write the same full-page images.
absl::StatusOr<CatchUpCost> Measure(pg::Connection& source, pg::Connection& target,
                                    absl::FunctionRef<absl::Status()> catch_up) {
  RETURN_IF_ERROR(target.Run("CHECKPOINT"));
  ASSIGN_OR_RETURN(const int64_t before, WalBytes(target));
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(catch_up());
  const double seconds = absl::ToDoubleSeconds(MonotonicNow() - start);
  ASSIGN_OR_RETURN(const int64_t after, WalBytes(target));
  RETURN_IF_ERROR(sandbox::CheckSameRows(source, target));
  return CatchUpCost{seconds, static_cast<uint64_t>(after - before)};
}

// Returns for how many seconds the apply worker had run when the load arrived. The launcher may
// start the worker seconds late, which is not the subscription's work.
absl::StatusOr<double> RunSubscription(pg::Connection& subscriber) {
  RETURN_IF_ERROR(subscriber.Run("ALTER SUBSCRIPTION built_in ENABLE"));
  while (true) {
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(5), subscriber.stop()));
    ASSIGN_OR_RETURN(const pg::Result worker, subscriber.Execute(R"(
        SELECT enabled, (SELECT (extract(epoch FROM clock_timestamp() - min(backend_start)) * 1e6)::bigint
                         FROM pg_stat_subscription JOIN pg_stat_activity USING (pid), load_done)
        FROM (SELECT subenabled FROM pg_subscription) subscription (enabled))"));
    if (!worker.front().Bool(0)) return absl::InternalError("the built-in subscription has failed");
    if (!worker.front().IsNull(1)) return static_cast<double>(worker.front().Int(1)) / 1e6;
  }
}

void PrintCosts(const std::string& version, uint64_t rows, const CatchUpCost& built_in,
                const CatchUpCost& ours) {
  std::cout << absl::StreamFormat("\nCatching up on PostgreSQL %s\n\n%-24s%9s%12s%13s\n", version,
                                  "", "seconds", "rows/s", "target WAL");
  for (const auto& [name, cost] :
       {std::pair("built-in subscription", built_in), {"pgbarge", ours}}) {
    std::cout << absl::StreamFormat("%-24s%9.2f%12.0f%13s\n", name, cost.seconds,
                                    static_cast<double>(rows) / cost.seconds,
                                    FormatByteSize(cost.wal_bytes));
  }
  std::cout << absl::StreamFormat(
      "\nBoth targets equal the source. pgbarge ran at %.2f times the speed of the\n"
      "subscription (binary, streaming), and wrote %.0f%% as much WAL.\n",
      built_in.seconds / ours.seconds,
      100.0 * static_cast<double>(ours.wal_bytes) / static_cast<double>(built_in.wal_bytes));
}

}  // namespace

absl::Status CompareOnBulkLoad(const sandbox::ClusterPair& servers, uint64_t rows,
                               const std::stop_token& stop) {
  ASSIGN_OR_RETURN(auto source, sandbox::CreateDatabase(*servers.source, kBulkDatabase, stop));
  ASSIGN_OR_RETURN(auto target, sandbox::CreateDatabase(*servers.target, kBulkDatabase, stop));
  ASSIGN_OR_RETURN(auto subscriber,
                   sandbox::CreateDatabase(*servers.target, kSubscriberDatabase, stop));
  for (pg::Connection* database : {&source, &target, &subscriber}) {
    RETURN_IF_ERROR(database->Run(kBulkSchema));
  }
  const replicator::Options options = {.source = servers.source->Uri(kBulkDatabase),
                                       .target = servers.target->Uri(kBulkDatabase),
                                       .slot = kBulkDatabase,
                                       .copy_data = false,
                                       .end = replicator::Now()};
  const auto replicate = [&] {
    RETURN_IF_ERROR(replicator::Replicate(options, stop).status());
    return CheckStop(stop);
  };
  RETURN_IF_ERROR(replicate());
  RETURN_IF_ERROR(subscriber.Run(
      absl::StrFormat("CREATE SUBSCRIPTION built_in CONNECTION %s PUBLICATION %s "
                      "WITH (enabled = false, copy_data = false, binary, streaming = %s%s)",
                      pg::QuoteLiteral(options.source), options.slot,
                      subscriber.server_version() >= 160000 ? "parallel" : "on",
                      subscriber.server_version() >= 150000 ? ", disable_on_error" : "")));

  RETURN_IF_ERROR(source.Run(absl::StrFormat("COPY reading (id) FROM PROGRAM 'seq %d'", rows)));
  RETURN_IF_ERROR(source.Run("INSERT INTO load_done VALUES (true)"));
  RETURN_IF_ERROR(source.Run("CHECKPOINT"));

  ASSIGN_OR_RETURN(const CatchUpCost ours, Measure(source, target, replicate));
  double worker_seconds = 0;
  ASSIGN_OR_RETURN(CatchUpCost built_in, Measure(source, subscriber, [&] {
                     ASSIGN_OR_RETURN(worker_seconds, RunSubscription(subscriber));
                     return absl::OkStatus();
                   }));
  built_in.seconds = worker_seconds;
  PrintCosts(servers.version, rows, built_in, ours);
  return absl::OkStatus();
}

}  // namespace pgbarge::cli
