// pgbarge recopy: asks for tables to be copied again.
#include <iostream>

#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/connection_flags.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

absl::Status RunRecopy(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  const absl::StatusOr<std::vector<std::string>> tables = replicator::Recopy(options, stop);
  RETURN_IF_ERROR(FailIfStopped(tables.status(), "nothing is asked for"));
  for (const std::string& table : *tables)
    std::cout << "replicate will copy " << Printable(table) << " again\n";
  return absl::OkStatus();
}

}  // namespace

Command RecopyCommand() {
  return {.name = "recopy",
          .headline = "Has some tables copied again.",
          .summary =
              "Leaves a request, which the running or the next replicate carries out. Other tables "
              "flow meanwhile, and readers of the target see a table's old rows until one commit "
              "replaces them.",
          .example =
              "pgbarge recopy --source=postgresql://old/shop --target=postgresql://new/shop \\\n   "
              "   --tables=sales.orders",
          .flags = {{"source", "URI"},
                    {"primary", "URI"},
                    {"target", "URI"},
                    {"slot", "NAME"},
                    {"tables", "PATTERNS",
                     "The tables to copy again: comma-separated patterns, as for pg_dump --table."},
                    {"exclude_tables", "PATTERNS"},
                    {"network_timeout", "TIME", kGiveUpOnSilence}},
          .run = &RunRecopy};
}

}  // namespace pgbarge::cli
