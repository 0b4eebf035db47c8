#include "tests/support/process.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::support {

absl::StatusOr<Process> Process::Start(const std::vector<std::string>& arguments,
                                       const std::vector<std::string>& environment, int input) {
  Process process;
  process.program_ = arguments[0];
  if (access(process.program_.c_str(), X_OK) != 0) {
    const int error = errno;
    return SystemError(error, "cannot run " + process.program_);
  }
  process.output_ = FileDescriptor(memfd_create("output", MFD_CLOEXEC));
  if (!process.output_.valid()) return SystemError(errno, "could not create a file in memory");
  process.start_ = MonotonicNow();
  ASSIGN_OR_RETURN(process.pid_, Spawn({.arguments = arguments,
                                        .input = input,
                                        .output = process.output_.get(),
                                        .errors = process.output_.get(),
                                        .environment = environment}));
  return process;
}

bool Process::Reap(int options) {
  int status = 0;
  rusage usage = {};
  if (!exit_code_ && wait4(pid_, &status, options, &usage) == pid_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    cost_ = {.time = MonotonicNow() - start_, .peak_memory_bytes = usage.ru_maxrss * kKiB};
  }
  return exit_code_.has_value();
}

bool Process::HasEnded() { return Reap(WNOHANG); }

absl::StatusOr<Cost> Process::Wait(const std::stop_token& stop) {
  const std::stop_callback end_it(stop, [&] { kill(pid_, SIGTERM); });
  if (!Reap(0)) return SystemError(errno, "could not wait");
  RETURN_IF_ERROR(CheckStop(stop));
  if (exit_code_ != 0) return absl::UnknownError(absl::StrCat(program_, " failed:\n", Output()));
  return cost_;
}

absl::Status Process::Terminate() {
  kill(pid_, SIGTERM);
  return Wait().status();
}

std::string Process::Output() const {
  struct stat file = {};
  fstat(output_.get(), &file);
  std::string text(file.st_size, '\0');
  text.resize(std::max<ssize_t>(pread(output_.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace pgbarge::support
