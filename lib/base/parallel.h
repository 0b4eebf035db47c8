// Runs one function on several threads.
#ifndef PGBARGE_LIB_BASE_PARALLEL_H_
#define PGBARGE_LIB_BASE_PARALLEL_H_

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace pgbarge {

// Calls `work` on `count` threads, waits for them all, and returns the first error. The token that
// `work` gets is stopped by that error, and by `stop`.
absl::Status RunInParallel(size_t count, const std::stop_token& stop,
                           absl::FunctionRef<absl::Status(const std::stop_token&)> work);

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_PARALLEL_H_
