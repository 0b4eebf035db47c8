#include "lib/base/process.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge {
namespace {

// Between fork() and exec(): only async-signal-safe calls.
bool PrepareChild(const SpawnOptions& options) {
  const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
  int stream = 0;
  for (const int fd : {options.input, options.output, options.errors}) {
    if (dup2(fd >= 0 ? fd : null, stream++) < 0) return false;
  }
  if (const auto& user = options.user;
      user && (setgroups(0, nullptr) != 0 || setgid(user->gid) != 0 || setuid(user->uid) != 0)) {
    return false;
  }
  if ((options.detached ? setsid() : prctl(PR_SET_PDEATHSIG, SIGKILL)) < 0) return false;
  if (options.leads_group && setpgid(0, 0) != 0) return false;
  sigset_t none;
  sigemptyset(&none);
  return pthread_sigmask(SIG_SETMASK, &none, nullptr) == 0;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

std::string ReadAll(const FileDescriptor& file) {
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  std::vector<std::string> arguments = options.arguments;
  const std::vector<char*> argv = Pointers(arguments);
  std::vector<std::string> environment = options.environment;
  std::erase_if(environment, [](const std::string& ours) { return !absl::StrContains(ours, '='); });
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto overrides = [&](const std::string& ours) {
      return absl::StartsWith(ours + "=", name);
    };
    if (absl::c_none_of(options.environment, overrides)) environment.emplace_back(*entry);
  }
  const std::vector<char*> envp = Pointers(environment);

  const pid_t pid = fork();
  if (pid < 0) {
    const int error = errno;
    return SystemError(error, absl::StrCat("could not start ", arguments[0]));
  }
  if (pid > 0) return pid;
  if (PrepareChild(options)) execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

absl::StatusOr<std::string> RunProgram(SpawnOptions options, absl::string_view input,
                                       const std::stop_token& stop) {
  const FileDescriptor in(memfd_create("input", MFD_CLOEXEC));
  const FileDescriptor out(memfd_create("output", MFD_CLOEXEC));
  const FileDescriptor errors(memfd_create("errors", MFD_CLOEXEC));
  if (!out.valid() || !errors.valid() || pwrite(in.get(), input.data(), input.size(), 0) < 0) {
    return SystemError(errno, "could not create a file in memory");
  }
  options.input = in.get();
  options.output = out.get();
  options.errors = errors.get();
  ASSIGN_OR_RETURN(const pid_t pid, Spawn(options));
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (!Sleep(absl::Milliseconds(2), stop).ok()) kill(pid, SIGKILL);
  }
  RETURN_IF_ERROR(CheckStop(stop));
  if (status == 0) return ReadAll(out);
  const std::string complaint(absl::StripAsciiWhitespace(ReadAll(errors)));
  return absl::FailedPreconditionError(absl::StrCat(
      options.arguments[0], " failed: ", complaint.empty() ? "it could not be run" : complaint));
}

}  // namespace pgbarge
