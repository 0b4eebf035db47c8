// Reads a command's arguments into gflags. gflags' own parser would take every command's flags,
// and exit with the wrong code.
#ifndef PGBARGE_CMD_PGBARGE_FLAGS_H_
#define PGBARGE_CMD_PGBARGE_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cmd/pgbarge/command.h"

namespace pgbarge::cli {

// Takes `--name value` and `--name=value`, with dashes or underscores and in any letter case, and
// `--flagfile FILE`. The last setting of a flag wins, but for lists. Errors are InvalidArgument,
// and never quote what might be part of a connection string.
absl::Status SetFlags(const Command& command, const std::vector<std::string>& arguments);

std::string Help(const Command& command);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_FLAGS_H_
