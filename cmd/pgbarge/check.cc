#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "cmd/pgbarge/command.h"
#include "cmd/pgbarge/replicate_flags.h"
#include "gflags/gflags.h"
#include "lib/base/status.h"
#include "lib/replicator/replicator.h"
#include "nlohmann/json.hpp"

DEFINE_bool(json, false, "Print one JSON object, in which each finding has a stable name.");

namespace pgbarge::cli {
namespace {

using replicator::Finding;

bool IsBlocker(const Finding& finding) { return finding.severity == Finding::Severity::kBlocker; }
const char* SeverityName(const Finding& finding) {
  return IsBlocker(finding) ? "blocker" : "warning";
}

void PrintJson(const std::vector<Finding>& findings) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"severity", SeverityName(finding)},
                    {"name", finding.name},
                    {"object", finding.object},
                    {"message", finding.message},
                    {"fix", finding.fix}});
  }
  // Names from an SQL_ASCII database need not be UTF-8.
  std::cout << Json{{"ok", absl::c_none_of(findings, IsBlocker)}, {"findings", list}}.dump(
                   2, ' ', false, Json::error_handler_t::replace)
            << "\n";
}

void PrintText(const std::vector<Finding>& findings, size_t blockers) {
  for (const Finding& finding : findings) {
    std::cout << SeverityName(finding) << ": " << finding.message << "\n";
    if (!finding.fix.empty()) std::cout << "    fix: " << finding.fix << "\n";
  }
  std::cout << absl::StreamFormat("%s%d blocker(s), %d warning(s)\n", findings.empty() ? "" : "\n",
                                  blockers, findings.size() - blockers);
}

absl::Status Run(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const replicator::Options options, OptionsFromFlags());
  ASSIGN_OR_RETURN(const std::vector<Finding> findings, replicator::Check(options, stop));
  const size_t blockers = absl::c_count_if(findings, IsBlocker);
  FLAGS_json ? PrintJson(findings) : PrintText(findings, blockers);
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
          .example =
              "pgbarge check --source=postgresql://old/shop \\\n      "
              "--target=postgresql://new/shop --copy-data=false",
          .flags = flags,
          .run = &Run};
}

}  // namespace pgbarge::cli
