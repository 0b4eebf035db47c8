#include "tests/program.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "lib/base/testing.h"
#include "lib/sandbox/process.h"
#include "tests/database.h"

namespace pgbarge::test {

Program::Program(const std::vector<std::string>& arguments,
                 const std::vector<std::string>& environment)
    : output_(memfd_create("output", MFD_CLOEXEC)) {
  std::vector<std::string> command = {"/usr/bin/env"};
  command.insert(command.end(), environment.begin(), environment.end());
  command.emplace_back("cmd/pgbarge/pgbarge");
  command.insert(command.end(), arguments.begin(), arguments.end());
  pid_ = Must(
      sandbox::Spawn({.arguments = command, .output = output_.get(), .errors = output_.get()}));
}

Program::~Program() {
  if (HasEnded()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  if (std::uncaught_exceptions() > 0) std::cout << "pgbarge had printed:\n" << Output();
}

bool Program::HasEnded() {
  int status = 0;
  rusage usage = {};
  if (!exit_code_ && wait4(pid_, &status, WNOHANG, &usage) == pid_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    peak_memory_bytes_ = usage.ru_maxrss * kKiB;
  }
  return exit_code_.has_value();
}

std::string Program::Wait(int exit_code) {
  WaitUntil("pgbarge to end", [&] { return HasEnded(); });
  if (exit_code_ != exit_code) {
    Must(absl::UnknownError(
        absl::StrCat("wanted exit ", exit_code, ", got ", *exit_code_, ":\n", Output())));
  }
  return Output();
}

std::string Program::Signal(int signal, int exit_code) {
  ExpectRunning();
  kill(pid_, signal);
  return Wait(exit_code);
}

void Program::ExpectRunning() {
  if (HasEnded()) Must(absl::UnknownError(absl::StrCat("exit ", *exit_code_, ":\n", Output())));
}

void Program::WaitForOutput(const std::string& text) {
  WaitUntil("pgbarge to print " + text, [&] {
    ExpectRunning();
    return absl::StrContains(Output(), text);
  });
}

std::string Program::Output() const {
  std::ostringstream text;
  text << std::ifstream(absl::StrCat("/proc/self/fd/", output_.get())).rdbuf();
  return text.str();
}

}  // namespace pgbarge::test
