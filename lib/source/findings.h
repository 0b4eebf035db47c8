// Collects the results of checks, so that the user learns of all problems at once.
#ifndef PGBARGE_LIB_SOURCE_FINDINGS_H_
#define PGBARGE_LIB_SOURCE_FINDINGS_H_

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"
#include "lib/source/finding.h"

namespace pgbarge::source {

using Severity = Finding::Severity;

// A list of findings. docs/troubleshooting.md lists their names.
class Findings {
 public:
  // Adds a finding with the message of `problem`, whose hints become the fix. Does nothing if
  // `problem` is OK.
  void Add(Severity severity, absl::string_view name, absl::string_view object,
           const absl::Status& problem);
  void Add(const Finding& finding);
  void Block(absl::string_view name, absl::string_view object, const absl::Status& problem) {
    Add(Severity::kBlocker, name, object, problem);
  }
  void Warn(absl::string_view name, absl::string_view object, absl::string_view message,
            absl::string_view fix);

  // Adds a finding for each row of a query that selects a name, an object, a message and a fix.
  absl::Status AddRows(Severity severity, pg::Connection& server, const std::string& sql,
                       const std::vector<std::string>& parameters = {});

  void AddRows(Severity severity, const pg::Result& result);

  // Runs `checks` with pg::Overlap(), and adds their findings in the order of the list.
  absl::Status AddFromAll(const std::vector<pg::Connection*>& servers,
                          const std::vector<std::function<absl::Status(Findings&)>>& checks);

  void Note(absl::string_view name, absl::string_view object, absl::string_view message) {
    Add(Severity::kNote, name, object, absl::FailedPreconditionError(message));
  }

  // Gives each finding the fix that `fix_of` returns for it.
  void ReplaceFixes(absl::FunctionRef<std::string(const Finding&)> fix_of) {
    for (Finding& finding : findings_) finding.fix = fix_of(finding);
  }

  bool HasBlocker() const { return !ToStatus().ok(); }
  // Returns the findings, blockers first.
  std::vector<Finding> Sorted() const;
  // Returns an error that lists the blockers, if there are any. It is Unavailable if all of them
  // are temporary.
  absl::Status ToStatus() const;

 private:
  std::vector<Finding> findings_;
  bool all_are_temporary_ = true;
};

// For messages: the first few names, and how many more there are.
std::string ListSome(const std::vector<std::string>& names);

// Logs each warning once, however often it is found.
class WarningLog {
 public:
  void Log(const Findings& findings);

 private:
  std::set<std::string> logged_;
};

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_FINDINGS_H_
