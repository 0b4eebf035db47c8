// The flags that choose a destination, which stream and outbox dispatch take.
#ifndef PGBARGE_CMD_PGBARGE_DESTINATION_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_DESTINATION_FLAGS_H_

#include <string>
#include <vector>

#include "cmd/cli/command.h"
#include "lib/sinks/sinks.h"

namespace pgbarge::cli {

std::vector<Command::Flag> DestinationFlags();
// Returns the options that those flags set. The sink's state is that of SinkStateOfProcess().
absl::StatusOr<sinks::SinkOptions> DestinationFromFlags();

sinks::SinkState& SinkStateOfProcess();
// For Command::on_hangup.
void RotateFile();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_DESTINATION_FLAGS_H_
