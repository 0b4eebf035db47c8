// Starts child processes, and runs programs to collect their output.
#ifndef PGBARGE_LIB_BASE_PROCESS_H_
#define PGBARGE_LIB_BASE_PROCESS_H_

#include <sys/types.h>

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
};

struct SpawnOptions {
  std::vector<std::string> arguments;  // The first is the program's path.
  // Descriptors for the child's standard streams. A negative one gives it /dev/null.
  int input = -1;
  int output = -1;
  int errors = -1;
  std::optional<User> user;  // Only root can set this.
  // Gives it a session of its own, which signals from our terminal do not reach. Otherwise it is
  // killed when the thread that spawned it ends.
  bool detached = false;
  bool leads_group = false;  // So that kill(-pid) also reaches its children.
  // NAME=value entries, which override our own. A NAME by itself is taken out.
  std::vector<std::string> environment;
};

// Starts a program, with no signal blocked. The caller must wait for it.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

// Runs a program to its end with `input` on its standard input, and returns its standard output. If
// it fails, the error has its standard error. A stop request kills it.
absl::StatusOr<std::string> RunProgram(SpawnOptions options, absl::string_view input,
                                       const std::stop_token& stop);

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_PROCESS_H_
