// The description of one subcommand of a program: its name, help text, flags and function.
#ifndef PGBARGE_CMD_CLI_COMMAND_H_
#define PGBARGE_CMD_CLI_COMMAND_H_

#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace pgbarge::cli {

struct Command {
  struct Flag {
    std::string name;  // As defined for gflags, with underscores.
    // Stands for the value in the help. Empty for a boolean, "URI" for a connection string, "TEXT"
    // or "COMMAND" for what may look like one, and "PATTERNS", "NAMES" or "IDS" for a list, to
    // which each use of the flag adds. So does one of a "RULE", whose values SplitRules() tells
    // apart.
    std::string value_name;
    std::string description;     // Overrides the flag's own description, if set.
    std::string default_value;   // Overrides the flag's own default, if set.
    bool is_repeatable = false;  // Each use is kept, as for a "RULE".
  };

  std::string name;      // One word, or two as in "outbox status".
  std::string headline;  // For the list of commands.
  std::string summary;
  std::string example;
  std::vector<Flag> flags;
  // Runs once the flags are set. The status's code chooses the exit code.
  absl::Status (*run)(const std::stop_token& stop) = nullptr;
  // Whether SIGINT and SIGTERM stop the token. If not, they end the process at once.
  bool heeds_stop = true;
  // Whether it goes on after SIGHUP. If not, that is like SIGTERM.
  bool survives_hangup = false;
  // If set, SIGHUP only calls this, on another thread, also under nohup.
  void (*on_hangup)() = nullptr;
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_CLI_COMMAND_H_
