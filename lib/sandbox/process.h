#ifndef PGBARGE_LIB_SANDBOX_PROCESS_H_
#define PGBARGE_LIB_SANDBOX_PROCESS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace pgbarge::sandbox {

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
};

// Starts a program, with no signal blocked. The caller must wait for it.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

}  // namespace pgbarge::sandbox

#endif  // PGBARGE_LIB_SANDBOX_PROCESS_H_
