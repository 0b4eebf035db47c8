#include <iostream>

#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/connection_flags.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

DEFINE_bool(target_only, false, "For a source that is gone: only make the target forget it.");

namespace pgbarge::cli {
namespace {

absl::Status RunDrop(const std::stop_token& stop) {
  replicator::Options options = {.slot = FLAGS_slot, .names_flags = true};
  if (FLAGS_target_only) {
    ASSIGN_OR_RETURN(options.target, Target());
  } else {
    ASSIGN_OR_RETURN(options.source, Source());
    options.target = OptionalTarget();
    options.primary = Primary();
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> report, replicator::Drop(options, stop));
  for (const std::string& line : report) std::cout << line << "\n";
  return absl::OkStatus();
}

}  // namespace

Command DropCommand() {
  return {
      .name = "drop",
      .headline = "Removes a replication, and frees the source of its slot.",
      .summary =
          "Removes the slot, and whatever else pgbarge made or changed for it: the publication, "
          "replica identities, and its state on the target. Replicated rows stay. Without a "
          "target, it drops the slot and the publication, which is all for pgbarge stream.",
      .example = "pgbarge drop --source=postgresql://old/shop --target=postgresql://new/shop",
      .flags = {{"source", "URI"},
                {"primary", "URI"},
                {"target", "URI"},
                {"slot", "NAME"},
                {"target_only", ""}},
      .run = &RunDrop};
}

}  // namespace pgbarge::cli
