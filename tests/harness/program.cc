#include "tests/harness/program.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/base/byte_size.h"
#include "lib/base/process.h"
#include "lib/base/testing.h"
#include "tests/harness/database.h"
#include "tests/harness/files.h"

namespace pgbarge::test {

Program::Program(const std::vector<std::string>& arguments,
                 const std::vector<std::string>& environment)
    : Program(kPgbarge, arguments, environment, -1) {}

Program::Program(const std::string& path, const std::vector<std::string>& arguments,
                 const std::vector<std::string>& environment, int input)
    : output_(memfd_create("output", MFD_CLOEXEC)) {
  std::vector<std::string> command = {"/usr/bin/env"};
  // Where pgbarge finds a pg_dump that fits either end.
  const auto variable = [](const char* name) {
    return absl::NullSafeStringView(std::getenv(name));
  };
  command.push_back(absl::StrCat("PATH=", variable("PGBARGE_SOURCE_BIN"), ":",
                                 variable("PGBARGE_TARGET_BIN"), ":", variable("PGBARGE_PG_BIN"),
                                 ":", variable("PATH")));
  command.insert(command.end(), environment.begin(), environment.end());
  command.push_back(path);
  command.insert(command.end(), arguments.begin(), arguments.end());
  pid_ = Must(Spawn(
      {.arguments = command, .input = input, .output = output_.get(), .errors = output_.get()}));
}

Program::~Program() {
  // A report need not change the exit code that a test expects.
  EXPECT_THAT(Output(), ::testing::Not(::testing::HasSubstr("Sanitizer")));
  if (HasEnded()) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  if (std::uncaught_exceptions() > 0 || ::testing::Test::HasFailure())
    std::cout << "pgbarge had printed:\n" << Output();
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
  Send(signal);
  return Wait(exit_code);
}

void Program::Send(int signal) const { kill(pid_, signal); }

void Program::ExpectRunning() {
  if (HasEnded()) Must(absl::UnknownError(absl::StrCat("exit ", *exit_code_, ":\n", Output())));
}

void Program::WaitForOutput(const std::string& text, int times) {
  WaitUntil("pgbarge to print " + text, [&] {
    ExpectRunning();
    return CountInOutput(text) >= times;
  });
}

int Program::CountInOutput(const std::string& text) const {
  const std::vector<std::string> parts = absl::StrSplit(Output(), text);
  return static_cast<int>(parts.size()) - 1;
}

void Program::LimitFileSize(uint64_t bytes) const {
  const rlimit limit = {.rlim_cur = bytes, .rlim_max = RLIM_INFINITY};
  EXPECT_EQ(prlimit(pid_, RLIMIT_FSIZE, &limit, nullptr), 0);
}

std::vector<std::string> Program::SpillFiles() const {
  std::vector<std::string> paths;
  for (const auto& entry :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", pid_, "/fd"))) {
    std::error_code closed;
    if (absl::StrContains(read_symlink(entry.path(), closed).string(), "pgbarge-spill-")) {
      paths.push_back(entry.path());
    }
  }
  return paths;
}

bool Program::DamageSpillFiles() const {
  bool damaged = false;
  for (const std::string& path : SpillFiles()) {
    const FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    struct stat status = {};
    char byte = 0;
    // The number may have gone to another descriptor since it was listed.
    if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink > 0 ||
        pread(file.get(), &byte, 1, status.st_size / 2) != 1) {
      continue;
    }
    byte ^= 1;
    damaged |= pwrite(file.get(), &byte, 1, status.st_size / 2) == 1;
  }
  return damaged;
}

void Program::ExpectPeakMemoryBelow([[maybe_unused]] uint64_t bytes) const {
#ifndef PGBARGE_SANITIZED
  EXPECT_LT(peak_memory_bytes_, bytes);
#endif
}

std::string Program::Output() const {
  return ReadFile(absl::StrCat("/proc/self/fd/", output_.get()));
}

}  // namespace pgbarge::test
