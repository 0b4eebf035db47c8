#include "lib/sandbox/process.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"

namespace pgbarge::sandbox {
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
  sigset_t none;
  sigemptyset(&none);
  return pthread_sigmask(SIG_SETMASK, &none, nullptr) == 0;
}

}  // namespace

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  std::vector<std::string> arguments = options.arguments;
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  const pid_t pid = fork();
  if (pid < 0) {
    const int error = errno;
    return SystemError(error, absl::StrCat("could not start ", arguments[0]));
  }
  if (pid > 0) return pid;
  if (PrepareChild(options)) execv(argv[0], argv.data());
  _exit(127);
}

}  // namespace pgbarge::sandbox
