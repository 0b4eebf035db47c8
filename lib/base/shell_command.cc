#include "lib/base/shell_command.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge {
namespace {

constexpr size_t kKeptErrorBytes = 1000;
// Each line lists the process groups that are running. The input ends when we do.
constexpr const char* kWatchdogScript =
    "while read -r line; do groups=$line; done; kill -s KILL -- $groups";

}  // namespace

// Passes on what `pipe` has, and keeps its end in `tail`. False once it is closed.
bool ShellCommand::Forward(const FileDescriptor& pipe, absl::Duration timeout,
                           std::string& tail) const {
  if (!WaitForEvents(pipe.get(), POLLIN, timeout, {}).value_or(false)) return true;
  std::array<char, 65536> bytes;
  const ssize_t size = read(pipe.get(), bytes.data(), bytes.size());
  if (size <= 0) return false;
  on_errors_({bytes.data(), static_cast<size_t>(size)});
  tail.append(bytes.data(), size);
  tail.erase(0, tail.size() - std::min(tail.size(), kKeptErrorBytes));
  return true;
}

absl::StatusOr<std::shared_ptr<ShellCommand>> ShellCommand::Create(
    std::string command, std::function<void(absl::string_view)> on_errors) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError(errno, "could not create a socket");
  }
  std::shared_ptr<ShellCommand> created(new ShellCommand());
  created->command_ = std::move(command);
  created->on_errors_ = std::move(on_errors);
  created->watchdog_ = FileDescriptor(ends[0]);
  const FileDescriptor its_end(ends[1]);
  RETURN_IF_ERROR(Spawn({.arguments = {"/bin/sh", "-c", kWatchdogScript},
                         .input = its_end.get(),
                         .detached = true})
                      .status());
  return created;
}

void ShellCommand::SetRunning(pid_t group, bool is_running) {
  const MutexLock lock(mutex_);
  groups_.erase(-group);
  if (is_running) groups_.insert(-group);
  const std::string line = absl::StrJoin(groups_, " ") + "\n";
  send(watchdog_.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

absl::StatusOr<ShellCommand::Exit> ShellCommand::Run(absl::string_view input,
                                                     std::vector<std::string> environment,
                                                     const std::stop_token& stop) {
  // A file, so that the command need not read it.
  const FileDescriptor file(memfd_create("input", MFD_CLOEXEC));
  std::array<int, 2> ends = {};
  if (pwrite(file.get(), input.data(), input.size(), 0) != std::ssize(input) ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    return SystemError(errno, "could not prepare the command's input");
  }
  const FileDescriptor errors(ends[0]);
  FileDescriptor its_errors(ends[1]);
  ASSIGN_OR_RETURN(const pid_t pid, Spawn({.arguments = {"/bin/sh", "-c", command_},
                                           .input = file.get(),
                                           .output = STDOUT_FILENO,
                                           .errors = its_errors.get(),
                                           .leads_group = true,
                                           .environment = std::move(environment)}));
  SetRunning(pid, true);
  its_errors = FileDescriptor();

  std::string tail;
  int status = -1;
  Backoff backoff(absl::Microseconds(50), absl::Milliseconds(20));
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (stop.stop_requested()) kill(-pid, SIGKILL);
    if (!Forward(errors, absl::Milliseconds(20), tail)) Sleep(backoff.Next(), {}).IgnoreError();
  }
  SetRunning(pid, false);
  Forward(errors, absl::ZeroDuration(), tail);
  if (status == 0) return Exit();
  absl::StripAsciiWhitespace(&tail);
  return Exit{WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
              absl::UnknownError(absl::StrCat(
                  WIFEXITED(status) ? "the command exited with " : "the command got signal ",
                  WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                  tail.empty() ? "" : ": ", tail))};
}

}  // namespace pgbarge
