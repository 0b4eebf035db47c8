// Runs a program that has subcommands: picks the command, prints help, and chooses the exit code.
#ifndef PGBARGE_CMD_CLI_PROGRAM_H_
#define PGBARGE_CMD_CLI_PROGRAM_H_

#include <string>
#include <vector>

#include "cmd/cli/command.h"

namespace pgbarge::cli {

struct Program {
  std::string name;
  std::string headline;
  std::string footer;  // Printed below the list of commands.
  std::vector<Command> commands;
};

// Returns the arguments after the program's name. In `argv`, which any user can read with ps, it
// overwrites each value that may hold a password.
std::vector<std::string> TakeArguments(int argc, char** argv);

// Runs the command that `arguments` name, or shows help. Returns the exit code. Call it before any
// thread starts, as it takes over SIGINT and SIGTERM.
int RunCommand(Program program, std::vector<std::string> arguments);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_CLI_PROGRAM_H_
