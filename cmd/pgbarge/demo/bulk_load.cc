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
constexpr const char* kSubscriberDatabase = "bulk_subscriber";  // Also the subscription's name.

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

// Runs `catch_up`, which returns its own time, and checks that the target then has the `expected`
// table digests. A checkpoint comes first, so that both runs write the same full-page images.
absl::StatusOr<CatchUpCost> Measure(pg::Connection& target,
                                    const std::map<std::string, std::string>& expected,
                                    absl::FunctionRef<absl::StatusOr<absl::Duration>()> catch_up) {
  RETURN_IF_ERROR(target.Run("CHECKPOINT"));
  ASSIGN_OR_RETURN(const int64_t before, WalBytes(target));
  ASSIGN_OR_RETURN(const absl::Duration time, catch_up());
  ASSIGN_OR_RETURN(const int64_t after, WalBytes(target));
  RETURN_IF_ERROR(sandbox::CheckRows(expected, target));
  return CatchUpCost{absl::ToDoubleSeconds(time), static_cast<uint64_t>(after - before)};
}

absl::StatusOr<absl::Duration> RunPgbarge(const replicator::Options& options,
                                          const std::stop_token& stop) {
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(replicator::Replicate(options, stop).status());
  RETURN_IF_ERROR(CheckStop(stop));
  return MonotonicNow() - start;
}

absl::StatusOr<absl::Duration> RunSubscription(pg::Connection& subscriber) {
  RETURN_IF_ERROR(
      subscriber.Run(absl::StrFormat("ALTER SUBSCRIPTION %s ENABLE", kSubscriberDatabase)));
  return sandbox::WaitForSubscription(subscriber, "load_done");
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
  RETURN_IF_ERROR(RunPgbarge(options, stop).status());  // Creates the publication and the slot.
  RETURN_IF_ERROR(subscriber.Run(
      absl::StrFormat("CREATE SUBSCRIPTION %s CONNECTION %s PUBLICATION %s "
                      "WITH (enabled = false, copy_data = false, binary, streaming = %s)",
                      kSubscriberDatabase, pg::QuoteLiteral(options.source), options.slot,
                      subscriber.server_version() >= 160000 ? "parallel" : "on")));
  // Otherwise the second run would reuse the WAL files that the first has paid to create.
  RETURN_IF_ERROR(target.Run("ALTER SYSTEM SET wal_recycle = off"));
  RETURN_IF_ERROR(target.Run("SELECT pg_reload_conf()"));

  RETURN_IF_ERROR(source.Run(absl::StrFormat(
      "COPY reading (id) FROM PROGRAM 'seq %d'; INSERT INTO load_done VALUES (true)", rows)));
  // Reading the rows sets their hint bits. The checkpoint writes them, so that neither run pays.
  ASSIGN_OR_RETURN(const auto expected, sandbox::DigestTables(source));
  RETURN_IF_ERROR(source.Run("CHECKPOINT"));

  ASSIGN_OR_RETURN(const CatchUpCost ours,
                   Measure(target, expected, [&] { return RunPgbarge(options, stop); }));
  ASSIGN_OR_RETURN(const CatchUpCost built_in,
                   Measure(subscriber, expected, [&] { return RunSubscription(subscriber); }));
  PrintCosts(servers.version, rows, built_in, ours);
  return absl::OkStatus();
}

}  // namespace pgbarge::cli
