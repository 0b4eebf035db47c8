#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_FINDINGS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_FINDINGS_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

using Severity = Finding::Severity;

// Collects findings. docs/check.md lists their names.
class Findings {
 public:
  // The hints of `problem` become the fix. Does nothing if it is OK.
  void Add(Severity severity, absl::string_view name, absl::string_view object,
           const absl::Status& problem);
  void Add(const Finding& finding);
  void Block(absl::string_view name, absl::string_view object, const absl::Status& problem) {
    Add(Severity::kBlocker, name, object, problem);
  }
  void Warn(absl::string_view name, absl::string_view object, absl::string_view message,
            absl::string_view fix);

  // Adds one for each row of a query that selects a name, an object, a message and a fix.
  absl::Status AddRows(Severity severity, pg::Connection& server, const std::string& sql,
                       const std::vector<std::string>& parameters = {});

  bool HasBlocker() const { return !Verdict().ok(); }
  // Blockers first.
  std::vector<Finding> Sorted() const;
  // An error that lists the blockers, if there are any. Unavailable if they all may pass.
  absl::Status Verdict() const;

 private:
  std::vector<Finding> findings_;
  bool all_may_pass_ = true;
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

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_FINDINGS_H_
