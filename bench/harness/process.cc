#include "bench/harness/process.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "lib/base/process.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::bench {

absl::StatusOr<Child> Child::Start(const std::vector<std::string>& arguments,
                                   const std::vector<std::string>& environment) {
  Child child;
  child.program_ = arguments[0];
  if (access(child.program_.c_str(), X_OK) != 0) {
    const int error = errno;
    return SystemError(error, "cannot run " + child.program_);
  }
  child.output_ = FileDescriptor(memfd_create("output", MFD_CLOEXEC));
  if (!child.output_.valid()) return SystemError(errno, "could not create a file in memory");
  child.start_ = MonotonicNow();
  ASSIGN_OR_RETURN(child.pid_, Spawn({.arguments = arguments,
                                      .output = child.output_.get(),
                                      .errors = child.output_.get(),
                                      .environment = environment}));
  return child;
}

absl::StatusOr<Cost> Child::Wait(const std::stop_token& stop) {
  const std::stop_callback end_it(stop, [&] { kill(pid_, SIGTERM); });
  int status = 0;
  rusage usage = {};
  if (wait4(pid_, &status, 0, &usage) < 0) return SystemError(errno, "could not wait");
  RETURN_IF_ERROR(CheckStop(stop));
  if (status != 0) return absl::UnknownError(absl::StrCat(program_, " failed:\n", Output()));
  return Cost{.time = MonotonicNow() - start_, .peak_memory_bytes = usage.ru_maxrss * kKiB};
}

absl::Status Child::Terminate() {
  kill(pid_, SIGTERM);
  return Wait().status();
}

std::string Child::Output() const {
  struct stat file = {};
  fstat(output_.get(), &file);
  std::string text(file.st_size, '\0');
  text.resize(std::max<ssize_t>(pread(output_.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace pgbarge::bench
