#include "lib/source/findings.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "glog/logging.h"
#include "lib/base/status.h"

namespace pgbarge::source {
namespace {

std::string ToString(const Finding& finding) {
  return absl::StrCat(finding.message, finding.fix.empty() ? "" : "\nHINT: ", finding.fix);
}

}  // namespace

void Findings::Add(Severity severity, absl::string_view name, absl::string_view object,
                   const absl::Status& problem) {
  if (problem.ok()) return;
  const std::vector<std::string> parts = absl::StrSplit(problem.message(), "\nHINT: ");
  findings_.push_back({.severity = severity,
                       .name = std::string(name),
                       .object = std::string(object),
                       .message = parts.front(),
                       .fix = absl::StrJoin(parts.begin() + 1, parts.end(), " ")});
  all_are_temporary_ &= severity != Severity::kBlocker || absl::IsUnavailable(problem);
}

void Findings::Add(const Finding& finding) {
  findings_.push_back(finding);
  all_are_temporary_ &= finding.severity != Severity::kBlocker;
}

void Findings::Warn(absl::string_view name, absl::string_view object, absl::string_view message,
                    absl::string_view fix) {
  Add(Severity::kWarning, name, object, Refusal(message, fix));
}

absl::Status Findings::AddRows(Severity severity, pg::Connection& server, const std::string& sql,
                               const std::vector<std::string>& parameters) {
  ASSIGN_OR_RETURN(const pg::Result result, server.Query(sql, parameters));
  AddRows(severity, result);
  return absl::OkStatus();
}

void Findings::AddRows(Severity severity, const pg::Result& result) {
  for (const pg::Row row : result.rows()) {
    Add(severity, row.Text(0), row.Text(1), Refusal(row.Text(2), row.Text(3)));
  }
}

absl::Status Findings::AddFromAll(
    const std::vector<pg::Connection*>& servers,
    const std::vector<std::function<absl::Status(Findings&)>>& checks) {
  std::vector<Findings> found(checks.size());
  std::vector<std::function<absl::Status()>> tasks;
  tasks.reserve(checks.size());
  for (size_t i = 0; i < checks.size(); ++i)
    tasks.emplace_back([&, i] { return checks[i](found[i]); });
  absl::Status status = pg::Overlap(servers, tasks);
  for (const Findings& more : found) {
    absl::c_copy(more.findings_, std::back_inserter(findings_));
    all_are_temporary_ &= more.all_are_temporary_;
  }
  return status;
}

std::vector<Finding> Findings::Sorted() const {
  std::vector<Finding> sorted = findings_;
  absl::c_stable_partition(
      sorted, [](const Finding& finding) { return finding.severity == Severity::kBlocker; });
  return sorted;
}

absl::Status Findings::ToStatus() const {
  std::vector<std::string> blockers;
  for (const Finding& finding : findings_) {
    if (finding.severity == Severity::kBlocker) blockers.push_back(ToString(finding));
  }
  if (blockers.empty()) return absl::OkStatus();
  return {
      all_are_temporary_ ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition,
      absl::StrJoin(blockers, "\n")};
}

std::string ListSome(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 20);
  return absl::StrCat(
      absl::StrJoin(absl::MakeSpan(names).first(shown), ", "),
      shown < names.size() ? absl::StrCat(" and ", names.size() - shown, " more") : "");
}

void WarningLog::Log(const Findings& findings) {
  for (const Finding& finding : findings.Sorted()) {
    if (finding.severity == Severity::kWarning && logged_.insert(finding.message).second) {
      LOG(WARNING) << ToString(finding);
    }
  }
}

}  // namespace pgbarge::source
