// The handler behind `pgbarge outbox dispatch --exec`.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_HANDLER_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_HANDLER_H_

#include <sys/types.h>

#include <memory>
#include <set>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/mutex.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::cli {

// Runs a shell command for events, on any number of threads.
class ExecHandler {
 public:
  static absl::StatusOr<std::shared_ptr<ExecHandler>> Create(std::string command);

  // Runs the command for `event`, with the payload on its standard input and the other fields in
  // its environment. Its output goes to ours. If it fails, the error has the end of its standard
  // error. A stop request kills it with its children. So does the end of this process, however that
  // comes, so that it cannot act after another dispatcher has taken over.
  absl::Status Run(const outbox::Event& event, const std::stop_token& stop);

 private:
  ExecHandler() = default;
  void SetRunning(pid_t group, bool is_running);

  std::string command_;
  FileDescriptor watchdog_;
  Mutex mutex_;
  std::set<pid_t> groups_
      ABSL_GUARDED_BY(mutex_);  // Running process groups, negated as kill takes them.
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_HANDLER_H_
