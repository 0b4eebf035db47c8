#include "cmd/pgbarge/report.h"

#include <iostream>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cmd/pgbarge/connection_flags.h"
#include "lib/base/status.h"

DEFINE_bool(json, false, "Print one JSON object, whose field and finding names are stable.");

namespace pgbarge::cli {
namespace {

using replicator::Finding;

bool IsBlocker(const Finding& finding) { return finding.severity == Finding::Severity::kBlocker; }
}  // namespace

const char* SeverityName(const Finding& finding) {
  if (finding.severity == Finding::Severity::kNote) return "note";
  return IsBlocker(finding) ? "blocker" : "warning";
}

void PrintJson(const Json& report) {
  // Names from an SQL_ASCII database need not be UTF-8.
  std::cout << report.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

Json ToJson(Lsn position) { return position == Lsn() ? Json() : Json(position.ToString()); }

Json ToJson(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"severity", SeverityName(finding)},
                    {"name", finding.name},
                    {"object", finding.object},
                    {"message", finding.message},
                    {"fix", finding.fix}});
  }
  return list;
}

size_t CountBlockers(const std::vector<Finding>& findings) {
  return absl::c_count_if(findings, IsBlocker);
}

void PrintFindings(const std::vector<Finding>& findings, size_t max_per_kind) {
  std::map<std::pair<std::string, std::string>, size_t> counts;
  for (const Finding& finding : findings) {
    if (++counts[{SeverityName(finding), finding.name}] > max_per_kind) continue;
    std::cout << SeverityName(finding) << ": " << finding.message << "\n";
    if (!finding.fix.empty()) std::cout << "    fix: " << finding.fix << "\n";
  }
  for (const auto& [kind, count] : counts) {
    if (count <= max_per_kind) continue;
    std::cout << absl::StreamFormat("%s: %d more of kind %s, which --json lists\n", kind.first,
                                    count - max_per_kind, kind.second);
  }
}

absl::Status FailIfStopped(const absl::Status& status, absl::string_view consequence) {
  if (!absl::IsCancelled(status)) return status;
  return Refusal(absl::StrCat("interrupted, so ", consequence), "Run the same command again.");
}

absl::Status WithConflictHints(absl::Status error) {
  const std::optional<Lsn> rejected = replicator::RejectedTransaction(error);
  if (!rejected) return error;
  if (replicator::IsRejectedSchemaChange(error)) {
    return WithHint(error,
                    absl::StrFormat("Or leave out that transaction's schema changes, and keep its "
                                    "rows: pgbarge skip %s --lsn=%s --ddl-only",
                                    TargetAndSlotArguments(), rejected->ToString()));
  }
  if (absl::IsAlreadyExists(error)) {
    error = WithHint(error,
                     "Or choose which row wins: --on-conflict=skip keeps the target's, and "
                     "--on-conflict=overwrite takes the source's.");
  }
  return WithHint(error, absl::StrFormat("Or leave out that whole transaction: pgbarge skip %s "
                                         "--lsn=%s",
                                         TargetAndSlotArguments(), rejected->ToString()));
}

}  // namespace pgbarge::cli
