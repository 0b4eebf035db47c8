#ifndef PGBARGE_BENCH_MAIN_H_
#define PGBARGE_BENCH_MAIN_H_

#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "gflags/gflags.h"

namespace pgbarge::bench {

// The main function of the benchmark whose flags are in bench/`name`.cc.
inline int Main(const std::string& name, const char* summary, int argc, char** argv,
                absl::Status (*run)()) {
  gflags::SetUsageMessage(summary);
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, /*remove_flags=*/true);
  if (const bool wants_help = !gflags::GetCommandLineFlagInfoOrDie("help").is_default;
      wants_help || argc > 1) {
    gflags::ShowUsageWithFlagsRestrict(argv[0], ("bench/" + name).c_str());
    return wants_help ? 0 : 2;
  }
  const absl::Status status = run();
  if (status.ok()) return 0;
  std::cerr << name << ": " << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_MAIN_H_
