// The flags of replicate. check takes them too, so that one flag file serves both, and the other
// commands take some.
#ifndef PGBARGE_CMD_PGBARGE_REPLICATE_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_REPLICATE_FLAGS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "cmd/cli/command.h"
#include "gflags/gflags.h"
#include "lib/replicator/replicator.h"

DECLARE_string(metrics_listen);
DECLARE_string(state_file);

namespace pgbarge::cli {

// Describes --network-timeout for a command that does not reconnect.
inline constexpr const char* kGiveUpOnSilence =
    "Give up after about this much silence, unless the server is at work on the connection.";

std::vector<Command::Flag> ReplicateFlags();
// Returns the replicator's options. A flag that the command does not take has its default.
absl::StatusOr<replicator::Options> OptionsFromFlags();
// Returns the replicator's options for a command that has no target.
absl::StatusOr<replicator::Options> SourceOptionsFromFlags();
// Returns --timeout, which verify and cutover take.
absl::StatusOr<absl::Duration> TimeoutFromFlags();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_REPLICATE_FLAGS_H_
