// The flags of replicate. check takes them too, so that one flag file serves both.
#ifndef PGBARGE_CMD_PGBARGE_REPLICATE_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_REPLICATE_FLAGS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "cmd/pgbarge/command.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {

std::vector<Command::Flag> ReplicateFlags();
absl::StatusOr<replicator::Options> OptionsFromFlags();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_REPLICATE_FLAGS_H_
