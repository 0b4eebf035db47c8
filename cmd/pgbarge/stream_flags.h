// The flags of stream, which check takes too, and how other commands tell that they are about one.
#ifndef PGBARGE_CMD_PGBARGE_STREAM_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_STREAM_FLAGS_H_

#include <vector>

#include "cmd/cli/command.h"
#include "lib/cdc/admin.h"
#include "lib/sinks/sinks.h"

namespace pgbarge::cli {

std::vector<Command::Flag> StreamFlags();
absl::StatusOr<cdc::ConsumeOptions> ConsumeOptionsFromFlags();
absl::StatusOr<sinks::SinkOptions> SinkOptionsFromFlags();

// Whether the command has no target, and so may be about a stream.
bool MayBeStream();
// If the source knows no such stream, returns an error that asks for --target too.
absl::Status OrMissingTarget(const absl::Status& status);

// Whether a finding of a stream's status calls for a person.
bool EndangersStream(const source::Finding& finding);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_STREAM_FLAGS_H_
