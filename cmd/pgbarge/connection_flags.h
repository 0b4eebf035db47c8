// The flags that name the two databases and the replication, for every command that takes them.
#ifndef PGBARGE_CMD_PGBARGE_CONNECTION_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_CONNECTION_FLAGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "gflags/gflags.h"

DECLARE_string(slot);

namespace pgbarge::cli {

// From the flag, or else from the environment.
absl::StatusOr<std::string> ConnectionString(const std::string& given, absl::string_view flag,
                                             const char* variable);
absl::StatusOr<std::string> Source();
absl::StatusOr<std::string> Target();
// Empty if there is none. An empty --target= overrides the environment.
std::string OptionalTarget();

// --target, if it was given, and --slot, to paste into a shell. A password is left out.
std::string TargetAndSlotArguments();

enum class Direction { kForward, kBack };
// Both ends and --slot, likewise. Ends from the environment are spelled out too, as the user swaps
// those variables for the way back.
std::string LinkArguments(Direction direction);
// Whether those leave out a password that was given.
bool LinkArgumentsLackSecrets();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_CONNECTION_FLAGS_H_
