#ifndef PGBARGE_BENCH_HARNESS_PROCESS_H_
#define PGBARGE_BENCH_HARNESS_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/file_descriptor.h"

namespace pgbarge::bench {

struct Cost {
  absl::Duration time;
  uint64_t peak_memory_bytes = 0;  // Resident, of the program or the largest that it ran.
  absl::Duration start_up;         // The part of `time` before it began to read, where measured.
};

// A program under measurement. It is killed when the thread that started it ends.
class Child {
 public:
  static absl::StatusOr<Child> Start(const std::vector<std::string>& arguments,
                                     const std::vector<std::string>& environment);

  // Call one of these, once. An error, with the program's output, unless it exits with 0.
  absl::StatusOr<Cost> Wait(const std::stop_token& stop = {});
  absl::Status Terminate();

  // Standard output and standard error so far.
  std::string Output() const;

 private:
  Child() = default;

  std::string program_;
  FileDescriptor output_;
  absl::Time start_;
  pid_t pid_ = 0;
};

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_PROCESS_H_
