#include "bench/harness/progress.h"

#include <iostream>
#include <thread>

#include "lib/base/wait.h"

namespace pgbarge::bench {

absl::Status ShowProgress(absl::string_view what,
                          absl::FunctionRef<absl::StatusOr<std::string>()> work) {
  std::cerr << "  " << what << " .";
  std::jthread dots([](const std::stop_token& stop) {
    while (Sleep(absl::Seconds(3), stop).ok()) std::cerr << ".";
  });
  const absl::StatusOr<std::string> outcome = work();
  dots = {};
  std::cerr << " " << outcome.value_or("stopped") << "\n";
  return outcome.status();
}

}  // namespace pgbarge::bench
