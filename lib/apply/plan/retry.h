// Failures of a write that a retry can overcome, and which kind of retry each one needs.
#ifndef PGBARGE_LIB_APPLY_PLAN_RETRY_H_
#define PGBARGE_LIB_APPLY_PLAN_RETRY_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace pgbarge::apply {

// How a failed write has to be repeated. It travels as the payload of an absl::Status, because it
// must pass through visitors and sinks that return nothing else.
enum class Retry : char {
  // The outcome depends on commit order, which an early (not yet committed) transaction does not
  // keep. Roll back, and apply that transaction at its commit.
  kInCommitOrder,
  // The target's rows are not what a merged write assumed. Write again with conflict handling.
  kWithConflictHandling,
  // DDL on the target has invalidated a TablePlan. Roll back, and plan again.
  kWithNewPlans,
  // The target cannot read a value in binary. Start the stream again, in text.
  kInText,
};

// Returns the error that asks for `retry`. Its code is FailedPrecondition for kInText, and Aborted
// for the others.
absl::Status NeedsRetry(Retry retry, absl::string_view reason);

// Returns the retry that `status` asks for, or nothing for OK and for a plain error.
std::optional<Retry> RetryOf(const absl::Status& status);

inline bool IsNeedsText(const absl::Status& status) { return RetryOf(status) == Retry::kInText; }

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_RETRY_H_
