#include <iostream>

#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/connection_flags.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

DEFINE_string(lsn, "", "Where the transaction commits on the source, as replicate printed it.");

DEFINE_bool(ddl_only, false, "Leave out only its schema changes, and keep its rows.");

namespace pgbarge::cli {
namespace {

absl::Status RunSkip(const std::stop_token& stop) {
  if (FLAGS_lsn.empty()) {
    return absl::InvalidArgumentError("--lsn is missing; give the one that replicate printed");
  }
  ASSIGN_OR_RETURN(const Lsn commit_lsn, Annotate(Lsn::Parse(FLAGS_lsn), "--lsn"));
  ASSIGN_OR_RETURN(const std::string target, Target());
  const auto skip = FLAGS_ddl_only ? replicator::SkipSchemaChanges : replicator::Skip;
  RETURN_IF_ERROR(
      skip({.target = target, .slot = FLAGS_slot, .names_flags = true}, commit_lsn, stop));
  std::cout << "replicate will skip " << (FLAGS_ddl_only ? "the schema changes of " : "")
            << "the transaction that commits at " << commit_lsn << "\n";
  return absl::OkStatus();
}

}  // namespace

Command SkipCommand() {
  return {.name = "skip",
          .headline = "Marks one source transaction to be left out.",
          .summary =
              "Marks one source transaction, so that replicate leaves out all of its changes. The "
              "target then differs from the source. Only the target is contacted.",
          .example = "pgbarge skip --target=postgresql://new/shop --lsn=0/1A2B3C8",
          .flags = {{"lsn", "LSN"},
                    {"ddl_only", ""},
                    {"source", "URI"},
                    {"target", "URI"},
                    {"slot", "NAME"}},
          .run = &RunSkip};
}

}  // namespace pgbarge::cli
