// Runs pgbarge, or another program, as a child process of a test.
#ifndef PGBARGE_TESTS_HARNESS_PROGRAM_H_
#define PGBARGE_TESTS_HARNESS_PROGRAM_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/process.h"

namespace pgbarge::test {

inline constexpr const char* kPgbarge = "cmd/pgbarge/pgbarge";

// One run of the pgbarge binary, killed with this object if it has not ended.
class Program {
 public:
  // `environment` holds NAME=value entries.
  explicit Program(const std::vector<std::string>& arguments,
                   const std::vector<std::string>& environment = {});
  // Any program, which reads the descriptor `input` unless that is negative.
  Program(const std::string& path, const std::vector<std::string>& arguments,
          const std::vector<std::string>& environment, int input);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // Wait() and Signal() fail the test unless the program ends with `exit_code`. They return
  // Output().
  std::string Wait(int exit_code);
  std::string Signal(int signal, int exit_code);
  void Send(int signal) const;
  bool HasEnded() { return process_.HasEnded(); }
  pid_t pid() const { return process_.pid(); }
  // Fails the test if it has ended.
  void ExpectRunning();
  // Waits until `text` has been printed that many times in all.
  void WaitForOutput(const std::string& text, int times = 1);
  int CountInOutput(const std::string& text) const;

  // Stands in for a full disk: writes past this size of a file fail.
  void LimitFileSize(uint64_t bytes) const;

  // Standard output and standard error so far.
  std::string Output() const { return process_.Output(); }
  // Checks the peak memory of a program that has ended. Under a sanitizer, whose own memory hides
  // the program's, it does nothing.
  void ExpectPeakMemoryBelow(uint64_t bytes) const;

 private:
  support::Process process_;
};

// The paths in /proc of the spill files that a process has open.
std::vector<std::string> ListSpillFiles(pid_t pid);
// Flips a bit in the middle of each spill file of a process. Returns false if there was none.
bool DamageSpillFiles(pid_t pid);

}  // namespace pgbarge::test

#endif  // PGBARGE_TESTS_HARNESS_PROGRAM_H_
