// Output that several commands share: --json, lists of findings, and hints on errors.
#ifndef PGBARGE_CMD_PGBARGE_REPORT_H_
#define PGBARGE_CMD_PGBARGE_REPORT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "gflags/gflags.h"
#include "lib/replicator/replicator.h"
#include "nlohmann/json.hpp"

DECLARE_bool(json);

namespace pgbarge::cli {

using Json = nlohmann::ordered_json;

void PrintJson(const Json& report);

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}
// Returns the LSN as a string, or null for 0/0, which means none.
Json ToJson(Lsn position);
Json ToJson(const std::vector<replicator::Finding>& findings);

const char* SeverityName(const replicator::Finding& finding);

size_t CountBlockers(const std::vector<replicator::Finding>& findings);
// Prints each finding with its fix. Beyond `max_per_kind` findings with one name, it only says how
// many more there are.
void PrintFindings(const std::vector<replicator::Finding>& findings,
                   size_t max_per_kind = SIZE_MAX);

// Turns Cancelled into a failure, for a command whose exit code 0 promises that it has finished.
absl::Status FailIfStopped(const absl::Status& status, absl::string_view consequence);

// If `error` is about a transaction that the target rejects, adds hints with the flags and the
// command that get past it.
absl::Status WithConflictHints(absl::Status error);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_REPORT_H_
