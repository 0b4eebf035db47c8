#include "lib/replicator/run/lasting_errors.h"

#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::string_view kCopyPayload = "pgbarge/copy";
constexpr int kMaxCopyFailures = 8;
constexpr int kMaxStreamFailures = 5;

// A lock is not a fault, and its wait names the session that has it.
bool MayLast(const absl::Status& error) {
  return absl::IsUnavailable(error) && !IsOutdated(error) && !pg::LostLockWait(error);
}

}  // namespace

absl::Status OfCopy(absl::Status error) {
  error.SetPayload(kCopyPayload, absl::Cord());
  return error;
}

absl::Status LastingErrors::JudgeCopy(const absl::Status& error) {
  if (!MayLast(error) || !error.GetPayload(kCopyPayload)) return error;
  if (std::exchange(copy_error_, std::string(FirstLine(error))) != FirstLine(error))
    copy_failures_ = 0;
  if (++copy_failures_ < kMaxCopyFailures) return error;
  return WithHint(
      WithDetail(WithCode(error, absl::StatusCode::kFailedPrecondition),
                 absl::StrFormat("The copy has failed %d times in this way.", copy_failures_)),
      "Remove the cause, and run again; for a limit on connections, with fewer --jobs. The "
      "slot holds WAL on the source until then, or until pgbarge drop.");
}

absl::Status LastingErrors::JudgeStream(const absl::Status& error, Lsn position,
                                        absl::FunctionRef<std::string()> describe_large_row) {
  if (!MayLast(error) || error.GetPayload(kCopyPayload)) return error;
  if (std::exchange(position_, position) != position) stream_failures_ = 0;
  if (++stream_failures_ % kMaxStreamFailures != 0) return error;
  const std::string row = describe_large_row();
  if (row.empty()) return error;
  return WithHint(
      WithDetail(WithCode(error, absl::StatusCode::kFailedPrecondition),
                 absl::StrFormat("It has failed %d times at %s, where the next changes include %s.",
                                 stream_failures_, position.ToString(), row)),
      "See in the servers' logs whether one has run out of memory. Nothing is lost: run again once "
      "that is fixed.");
}

}  // namespace pgbarge::replicator
