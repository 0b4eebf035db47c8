#include <iostream>

#include "absl/strings/str_format.h"
#include "cmd/cli/text.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/demo/bulk_load.h"
#include "cmd/pgbarge/demo/migration.h"
#include "gflags/gflags.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/sandbox/pgbouncer.h"

DEFINE_uint64(rows, 500000, "How many rows to load for the comparison, from 1 to 20 million.");
DEFINE_bool(with_pgbouncer, true, "Switch without stopping the shop, if PgBouncer is installed.");
DEFINE_string(pg_bin, "",
              "The directory of PostgreSQL's server programs. Default: $PGBARGE_PG_BIN, or else "
              "those in $PATH, or else Debian's newest.");

namespace pgbarge::cli {
namespace {

constexpr uint64_t kMaxRows = 20'000'000;

absl::Status RunDemo(const std::stop_token& stop) {
  if (FLAGS_rows == 0 || FLAGS_rows > kMaxRows) {
    return absl::InvalidArgumentError(absl::StrFormat("--rows: give from 1 to %d", kMaxRows));
  }
  std::cout << "Starting two throwaway clusters." << std::endl;
  ASSIGN_OR_RETURN(const sandbox::ClusterPair servers,
                   sandbox::StartClusterPair(FLAGS_pg_bin, "256MB", stop));
  // The demo prints each step itself, and the library's log would repeat it.
  FLAGS_minloglevel = google::GLOG_ERROR;
  RETURN_IF_ERROR(
      ShowMigration(servers, FLAGS_with_pgbouncer && sandbox::PgBouncer::IsInstalled(), stop));

  std::cout << "\n5. A comparison with a built-in subscription: loading "
            << Count(FLAGS_rows, "row") << " in one COPY" << std::endl;
  return CompareOnBulkLoad(servers, FLAGS_rows, stop);
}

}  // namespace

Command DemoCommand() {
  return {.name = "demo",
          .headline = "Shows a whole migration on two throwaway clusters.",
          .summary =
              "Starts two throwaway clusters, and moves a shop that keeps selling from one to the "
              "other: copy, conflict, verify and cutover. Then it times pgbarge and a built-in "
              "subscription on a bulk load, and cleans up.",
          .example = "pgbarge demo --rows=2000000",
          .flags = {{"rows", "COUNT"}, {"with_pgbouncer", ""}, {"pg_bin", "DIRECTORY"}},
          .run = &RunDemo};
}

}  // namespace pgbarge::cli
