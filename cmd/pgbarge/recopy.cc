// pgbarge recopy: asks for tables to be copied again.
#include <iostream>

#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/connection_flags.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "cmd/pgbarge/stream_flags.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

absl::StatusOr<std::vector<std::string>> RequestRows(const std::stop_token& stop) {
  if (MayBeStream()) {
    ASSIGN_OR_RETURN(const cdc::ConsumeOptions options, ConsumeOptionsFromFlags());
    return cdc::Recopy(options, stop);
  }
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  return replicator::Recopy(options, stop);
}

absl::Status RunRecopy(const std::stop_token& stop) {
  const absl::StatusOr<std::vector<std::string>> tables = RequestRows(stop);
  RETURN_IF_ERROR(FailIfStopped(OrMissingTarget(tables.status()), "nothing is asked for"));
  for (const std::string& table : *tables)
    std::cout << (MayBeStream() ? "stream will send " : "replicate will copy ") << Printable(table)
              << " again\n";
  return absl::OkStatus();
}

}  // namespace

Command RecopyCommand() {
  return {.name = "recopy",
          .headline = "Has some tables copied again.",
          .summary =
              "Leaves a request, which the running or the next replicate carries out. Other tables "
              "flow meanwhile, and readers of the target see a table's old rows until one commit "
              "replaces them. Without a target, it asks a stream to send the tables' rows again.",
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
