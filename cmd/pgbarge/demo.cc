#include <iostream>

#include "absl/strings/str_format.h"
#include "bench/bulk_load.h"
#include "cmd/pgbarge/command.h"
#include "cmd/pgbarge/demo_migration.h"
#include "cmd/pgbarge/text.h"
#include "gflags/gflags.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

DEFINE_uint64(rows, 500000, "How many rows to load for the race, from 1 to 20 million.");
DEFINE_string(pg_bin, "",
              "The directory of PostgreSQL's server programs. Default: $PGBARGE_PG_BIN, or else "
              "those in $PATH, or else Debian's newest.");

namespace pgbarge::cli {
namespace {

constexpr uint64_t kMostRows = 20'000'000;

void PrintRow(absl::string_view runner, const bench::CatchUp& run) {
  const double seconds = absl::ToDoubleSeconds(run.time);
  std::cout << absl::StreamFormat("%-24s%9.2f%12.0f%13s\n", runner, seconds,
                                  static_cast<double>(FLAGS_rows) / seconds,
                                  FormatByteSize(run.target_wal_bytes));
}

absl::Status Run(const std::stop_token& stop) {
  if (FLAGS_rows == 0 || FLAGS_rows > kMostRows) {
    return absl::InvalidArgumentError(absl::StrFormat("--rows: give from 1 to %d", kMostRows));
  }
  std::cout << "Starting two throwaway clusters." << std::endl;
  ASSIGN_OR_RETURN(const bench::Servers servers, bench::StartServers(FLAGS_pg_bin, "256MB", stop));
  // The story is told on standard output, and the library's log would tell it twice.
  FLAGS_minloglevel = google::GLOG_ERROR;
  RETURN_IF_ERROR(ShowMigration(servers, stop));

  std::cout << "\n5. A race with a built-in subscription: loading " << Count(FLAGS_rows, "row")
            << " in one COPY" << std::endl;
  ASSIGN_OR_RETURN(const bench::BulkLoadResult result,
                   bench::RaceBulkLoad(servers, FLAGS_rows, stop));
  std::cout << absl::StreamFormat("\nCatching up on PostgreSQL %s\n\n%-24s%9s%12s%13s\n",
                                  servers.version, "", "seconds", "rows/s", "target WAL");
  PrintRow("built-in subscription", result.built_in);
  PrintRow("pgbarge", result.pgbarge);
  std::cout << absl::StreamFormat(
      "\nBoth targets equal the source. pgbarge ran at %.2f times the speed of the\n"
      "subscription (binary, streaming), and wrote %.0f%% as much WAL.\n",
      absl::FDivDuration(result.built_in.time, result.pgbarge.time),
      100.0 * static_cast<double>(result.pgbarge.target_wal_bytes) /
          static_cast<double>(result.built_in.target_wal_bytes));
  return absl::OkStatus();
}

}  // namespace

Command DemoCommand() {
  return {.name = "demo",
          .headline = "Shows a whole migration on two throwaway clusters.",
          .summary =
              "Starts two throwaway clusters, and moves a shop that keeps selling from one to the "
              "other: copy, conflict, verify and cutover. Then it races a built-in subscription on "
              "a bulk load, and cleans up.",
          .example = "pgbarge demo --rows=2000000",
          .flags = {{"rows", "COUNT"}, {"pg_bin", "DIRECTORY"}},
          .run = &Run};
}

}  // namespace pgbarge::cli
