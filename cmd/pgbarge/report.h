// What the commands that report have in common: --json, findings, and their ways to fail.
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
// Null for 0/0, which no position is.
Json ToJson(Lsn position);
Json ToJson(const std::vector<replicator::Finding>& findings);

size_t CountBlockers(const std::vector<replicator::Finding>& findings);
// Prints each with its fix. Beyond `most_of_a_kind` with one name, it only says how many there are.
void PrintFindings(const std::vector<replicator::Finding>& findings,
                   size_t most_of_a_kind = SIZE_MAX);

// For a command whose exit code 0 is a promise: turns a stop request into a failure.
absl::Status FailIfStopped(const absl::Status& status, absl::string_view consequence);

// Adds the flags and the command that get past a transaction that the target rejects.
absl::Status WithWaysOn(absl::Status error);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_REPORT_H_
