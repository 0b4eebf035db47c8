#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_HANDLER_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_HANDLER_H_

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/base/file_descriptor.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::cli {

// Runs a shell command for events, on any number of threads.
class EventCommand {
 public:
  static absl::StatusOr<std::shared_ptr<EventCommand>> Create(std::string command);

  // The payload is on its standard input, and the rest of the event in its environment. Its output
  // is ours. If it fails, the error has the end of its standard error. It is killed with its
  // children by a stop request, and when this process ends in any way: it must not act after its
  // successor.
  absl::Status Run(const outbox::Event& event, const std::stop_token& stop);

 private:
  EventCommand() = default;
  void SetRunning(pid_t group, bool is_running);

  std::string command_;
  FileDescriptor watchdog_;
  std::mutex mutex_;
  std::set<pid_t> groups_;  // Negated, as kill takes them.
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_EXEC_HANDLER_H_
