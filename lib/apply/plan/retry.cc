#include "lib/apply/plan/retry.h"

#include "absl/strings/cord.h"

namespace pgbarge::apply {
namespace {

constexpr absl::string_view kRetryPayload = "pgbarge/retry";

}  // namespace

absl::Status NeedsRetry(Retry retry, absl::string_view reason) {
  absl::Status status =
      retry == Retry::kInText ? absl::FailedPreconditionError(reason) : absl::AbortedError(reason);
  status.SetPayload(kRetryPayload, absl::Cord(std::string(1, static_cast<char>(retry))));
  return status;
}

std::optional<Retry> RetryOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kRetryPayload);
  return payload ? std::optional(static_cast<Retry>((*payload)[0])) : std::nullopt;
}

}  // namespace pgbarge::apply
