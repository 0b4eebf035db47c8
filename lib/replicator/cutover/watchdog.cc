#include "lib/replicator/cutover/watchdog.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "glog/logging.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/replicator/migration.h"

namespace pgbarge::replicator {

absl::StatusOr<std::unique_ptr<Watchdog>> Watchdog::Start(
    const std::vector<std::string>& arguments) {
  std::unique_ptr<Watchdog> watchdog(new Watchdog());
  if (arguments.empty()) return watchdog;
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return SystemError(errno, "could not create a socket");
  watchdog->socket_ = FileDescriptor(ends[0]);
  {
    const FileDescriptor its_end(ends[1]);
    ASSIGN_OR_RETURN(watchdog->pid_, Spawn({.arguments = arguments,
                                            .input = its_end.get(),
                                            .errors = STDERR_FILENO,
                                            .detached = true}));
  }
  char ready = 0;
  if (recv(watchdog->socket_.get(), &ready, 1, 0) == 1) return watchdog;
  return absl::FailedPreconditionError("could not start " + arguments[0] + " to watch the switch");
}

Watchdog::~Watchdog() {
  if (pid_ == 0) return;
  shutdown(socket_.get(), SHUT_WR);
  waitpid(pid_, nullptr, 0);
}

absl::Status Watchdog::Tell(const SwitchRecord& record) {
  if (pid_ == 0) return absl::OkStatus();
  const std::string line = record.ToLine();
  for (absl::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0) return SystemError(errno, "lost the process that watches the switch");
    rest.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::Status WatchSwitch(int socket) {
  if (send(socket, "r", 1, MSG_NOSIGNAL) != 1)
    return absl::InvalidArgumentError("this is for pgbarge cutover to run");
  std::string input;
  std::array<char, 4096> bytes = {};
  for (ssize_t size = 0; (size = recv(socket, bytes.data(), bytes.size(), 0)) > 0;)
    input.append(bytes.data(), size);
  // The last record may have been cut short, and then its work has not begun.
  const size_t end = input.rfind('\n');
  if (end == std::string::npos) return absl::OkStatus();
  input.resize(end);
  ASSIGN_OR_RETURN(const SwitchRecord record,
                   SwitchRecord::FromLine(input.substr(input.rfind('\n') + 1)));
  if (record.stage == SwitchRecord::Stage::kDone) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool is_switched, ResumeTraffic(record));
  LOG(WARNING) << "the cutover has ended in the middle of the switch; the traffic goes on at the "
               << (is_switched
                       ? "target. Run pgbarge cutover without --pgbouncer to finish what is left."
                       : "source, and nothing is switched.");
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
