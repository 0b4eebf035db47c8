// The flags that name the two databases and the replication, for every command that takes them.
#ifndef PGBARGE_CMD_PGBARGE_CONNECTION_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_CONNECTION_FLAGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "gflags/gflags.h"

DECLARE_string(slot);

namespace pgbarge::cli {

// Returns `given`, the value of `flag`, or else the environment's `variable`. Returns
// InvalidArgument if both are empty.
absl::StatusOr<std::string> ConnectionString(const std::string& given, absl::string_view flag,
                                             const char* variable);
absl::StatusOr<std::string> Source();
absl::StatusOr<std::string> Target();
std::string Primary();  // Empty if there is none.
// Returns the target's connection string, or "" if there is none. An empty --target= overrides the
// environment.
std::string OptionalTarget();

// Returns --target, if it was given, and --slot, as text to paste into a shell. A password is left
// out.
std::string TargetAndSlotArguments();

enum class Direction { kForward, kReverse };
// Returns --source, --target and --slot, as text to paste into a shell, without passwords.
// Connection strings from the environment are spelled out too, because the user swaps those
// variables for reverse replication.
std::string ReplicationArguments(Direction direction);
// Whether ReplicationArguments() leaves out a password that was given.
bool ArgumentsLackSecrets();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_CONNECTION_FLAGS_H_
