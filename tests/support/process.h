// A child process whose output, time and memory are recorded.
#ifndef PGBARGE_TESTS_SUPPORT_PROCESS_H_
#define PGBARGE_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/file_descriptor.h"

namespace pgbarge::support {

struct Cost {
  absl::Duration time;
  uint64_t peak_memory_bytes = 0;  // Resident, of the program or the largest that it ran.
  absl::Duration
      start_up;  // The part of `time` before it began to read, if the caller measures it.
};

// One run of a program. It is killed when the thread that started it ends.
class Process {
 public:
  // `arguments` start with the program's path, and `environment` holds NAME=value entries. The
  // program reads the descriptor `input`, unless that is negative.
  static absl::StatusOr<Process> Start(const std::vector<std::string>& arguments,
                                       const std::vector<std::string>& environment, int input = -1);

  // Waits for the program to end. Returns an error with its output, unless it exits with 0. A stop
  // request sends it SIGTERM.
  absl::StatusOr<Cost> Wait(const std::stop_token& stop = {});
  // Sends SIGTERM, and then does as Wait().
  absl::Status Terminate();
  // Whether the program has ended. Does not wait.
  bool HasEnded();

  pid_t pid() const { return pid_; }
  // Set once Wait() or HasEnded() has seen the end. Signal N gives 128 + N, as in a shell.
  std::optional<int> exit_code() const { return exit_code_; }
  // Zero until exit_code() is set.
  const Cost& cost() const { return cost_; }
  // Standard output and standard error so far.
  std::string Output() const;

 private:
  Process() = default;
  // Calls wait4() with `options`, and returns whether the program has ended.
  bool Reap(int options);

  std::string program_;
  FileDescriptor output_;
  absl::Time start_;
  pid_t pid_ = 0;
  std::optional<int> exit_code_;
  Cost cost_;
};

}  // namespace pgbarge::support

#endif  // PGBARGE_TESTS_SUPPORT_PROCESS_H_
