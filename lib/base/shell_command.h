// Runs a user's shell command again and again, and never lets it outlive this process.
#ifndef PGBARGE_LIB_BASE_SHELL_COMMAND_H_
#define PGBARGE_LIB_BASE_SHELL_COMMAND_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/mutex.h"

namespace pgbarge {

// Any number of threads may use it.
class ShellCommand {
 public:
  struct Exit {
    int code = 0;         // 128 and the signal's number, if one has ended it.
    absl::Status status;  // Unless `code` is 0, an error with the end of its standard error.
  };

  // `on_errors` gets what the command writes to its standard error. Its output goes to ours.
  static absl::StatusOr<std::shared_ptr<ShellCommand>> Create(
      std::string command, std::function<void(absl::string_view)> on_errors);

  // Runs the command with `input` on its standard input, and with the NAME=value entries of
  // `environment`. A stop request kills it with its children. So does the end of this process,
  // however that comes, so that it cannot act after another process has taken over.
  absl::StatusOr<Exit> Run(absl::string_view input, std::vector<std::string> environment,
                           const std::stop_token& stop);

 private:
  ShellCommand() = default;
  void SetRunning(pid_t group, bool is_running);
  bool Forward(const FileDescriptor& pipe, absl::Duration timeout, std::string& tail) const;

  std::string command_;
  std::function<void(absl::string_view)> on_errors_;
  FileDescriptor watchdog_;
  Mutex mutex_;
  // The running process groups, negated as kill takes them.
  std::set<pid_t> groups_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_SHELL_COMMAND_H_
