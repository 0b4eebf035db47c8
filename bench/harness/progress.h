// Shows on standard error that a long step of a benchmark is running.
#ifndef PGBARGE_BENCH_HARNESS_PROGRESS_H_
#define PGBARGE_BENCH_HARNESS_PROGRESS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace pgbarge::bench {

// Runs `work`, and tells of it on standard error: `what`, a dot every few seconds, and then what it
// returns.
absl::Status ShowProgress(absl::string_view what,
                          absl::FunctionRef<absl::StatusOr<std::string>()> work);

}  // namespace pgbarge::bench

#endif  // PGBARGE_BENCH_HARNESS_PROGRESS_H_
