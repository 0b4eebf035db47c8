#include <iostream>

#include "absl/strings/str_format.h"
#include "cmd/pgbarge/commands.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "cmd/pgbarge/report.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {
namespace {

using replicator::Finding;

void PrintText(const std::vector<Finding>& findings, size_t blockers) {
  PrintFindings(findings);
  std::cout << absl::StreamFormat("%s%d blocker(s), %d warning(s)\n", findings.empty() ? "" : "\n",
                                  blockers, findings.size() - blockers);
}

absl::Status RunCheck(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  ASSIGN_OR_RETURN(const std::vector<Finding> findings, replicator::Check(options, stop));
  const size_t blockers = CountBlockers(findings);
  FLAGS_json ? PrintJson({{"ok", blockers == 0}, {"findings", ToJson(findings)}})
             : PrintText(findings, blockers);
  return blockers == 0
             ? absl::OkStatus()
             : absl::FailedPreconditionError("replicate cannot start until the blockers are fixed");
}

}  // namespace

Command CheckCommand() {
  std::vector<Command::Flag> flags = ReplicateFlags();
  flags.push_back({"json", ""});
  return {.name = "check",
          .headline = "Lists what stands in the way of replicating.",
          .summary =
              "Lists every blocker and warning for replicate with the same flags, each with its "
              "fix. It changes nothing, and exits with 1 if there is a blocker.",
          .example = "pgbarge check --source=postgresql://old/shop --target=postgresql://new/shop",
          .flags = flags,
          .run = &RunCheck};
}

}  // namespace pgbarge::cli
