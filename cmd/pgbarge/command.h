#ifndef PGBARGE_CMD_PGBARGE_COMMAND_H_
#define PGBARGE_CMD_PGBARGE_COMMAND_H_

#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace pgbarge::cli {

struct Command {
  struct Flag {
    std::string name;        // As defined for gflags, with underscores.
    std::string value_name;  // Stands for the value in the help. Empty for a boolean, and "URI" for
                             // a connection string.
  };

  std::string name;
  std::string headline;  // For the list of commands.
  std::string summary;
  std::string example;
  std::vector<Flag> flags;
  // Runs once the flags are set. The status's code chooses the exit code.
  absl::Status (*run)(const std::stop_token& stop) = nullptr;
};

Command DemoCommand();
Command ReplicateCommand();
Command SkipCommand();

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_COMMAND_H_
