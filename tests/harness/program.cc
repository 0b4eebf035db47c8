#include "tests/harness/program.h"

#include <fcntl.h>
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
namespace {

std::vector<std::string> CommandLine(const std::string& path,
                                     const std::vector<std::string>& arguments,
                                     const std::vector<std::string>& environment) {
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
  return command;
}

}  // namespace

Program::Program(const std::vector<std::string>& arguments,
                 const std::vector<std::string>& environment)
    : Program(kPgbarge, arguments, environment, -1) {}

Program::Program(const std::string& path, const std::vector<std::string>& arguments,
                 const std::vector<std::string>& environment, int input)
    : process_(
          Must(support::Process::Start(CommandLine(path, arguments, environment), {}, input))) {}

Program::~Program() {
  // A report need not change the exit code that a test expects.
  EXPECT_THAT(Output(), ::testing::Not(::testing::HasSubstr("Sanitizer")));
  if (HasEnded()) return;
  kill(pid(), SIGKILL);
  waitpid(pid(), nullptr, 0);
  if (std::uncaught_exceptions() > 0 || ::testing::Test::HasFailure())
    std::cout << "pgbarge had printed:\n" << Output();
}

std::string Program::Wait(int exit_code) {
  WaitUntil("pgbarge to end", [&] { return HasEnded(); });
  if (process_.exit_code() != exit_code) {
    Must(absl::UnknownError(
        absl::StrCat("wanted exit ", exit_code, ", got ", *process_.exit_code(), ":\n", Output())));
  }
  return Output();
}

std::string Program::Signal(int signal, int exit_code) {
  ExpectRunning();
  Send(signal);
  return Wait(exit_code);
}

void Program::Send(int signal) const { kill(pid(), signal); }

void Program::ExpectRunning() {
  if (HasEnded())
    Must(absl::UnknownError(absl::StrCat("exit ", *process_.exit_code(), ":\n", Output())));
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
  EXPECT_EQ(prlimit(pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
}

std::vector<std::string> ListSpillFiles(pid_t pid) {
  std::vector<std::string> paths;
  for (const auto& entry :
       std::filesystem::directory_iterator(absl::StrCat("/proc/", pid, "/fd"))) {
    std::error_code closed;
    if (absl::StrContains(read_symlink(entry.path(), closed).string(), "pgbarge-spill-")) {
      paths.push_back(entry.path());
    }
  }
  return paths;
}

bool DamageSpillFiles(pid_t pid) {
  bool damaged = false;
  for (const std::string& path : ListSpillFiles(pid)) {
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
  EXPECT_LT(process_.cost().peak_memory_bytes, bytes);
#endif
}

}  // namespace pgbarge::test
