#include "lib/replicator/run/apply_loop.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kLookInterval = absl::Seconds(3);
// How often the position follows WAL that holds nothing for us.
constexpr absl::Duration kIdleCommitInterval = absl::Seconds(1);

// Other errors say for themselves where they come from.
absl::Status OfApply(const absl::Status& status) {
  return absl::IsUnavailable(status) ? Annotate(status, "could not apply to the target") : status;
}

}  // namespace

Steering::Steering(Parts parts, std::optional<Lsn> end)
    : parts_(std::move(parts)), end_(end), next_look_(MonotonicNow() + kLookInterval) {}

absl::Status Steering::Write(const cdc::Transaction& transaction) {
  if (parts_.gate.is_held()) {
    RETURN_IF_ERROR(WaitUntilAllowed(transaction));
  }
  unflushed_ = transaction.commit_time;
  return OfApply(parts_.applier.Write(transaction));
}

absl::Status Steering::WaitUntilAllowed(const cdc::Transaction& transaction) {
  Gate& gate = parts_.gate;
  Backoff delays(absl::Milliseconds(1), absl::Milliseconds(20));
  while (gate.is_held() && transaction.end_lsn > gate.limit()) {
    // All before this transaction has been written.
    RETURN_IF_ERROR(Commit(transaction.commit_lsn));
    RETURN_IF_ERROR(Sleep(delays.Next(), parts_.stop));
    RETURN_IF_ERROR(PollGate());
  }
  return absl::OkStatus();
}

absl::StatusOr<Lsn> Steering::Flush(Lsn position) {
  const bool looks = MonotonicNow() >= next_look_;
  if (looks) {
    next_look_ = MonotonicNow() + kLookInterval;
    RETURN_IF_ERROR(parts_.watch.Look());
  }
  if (parts_.gate.IsDue()) {
    RETURN_IF_ERROR(PollGate());
  }
  if (unflushed_ || parts_.gate.is_held() || (end_ && position >= *end_) ||
      MonotonicNow() >= next_idle_commit_) {
    RETURN_IF_ERROR(Commit(position));
  }
  // A new session would have to read again what is not committed.
  if (looks && !end_ && !parts_.gate.is_held() && !is_early_) {
    RETURN_IF_ERROR(parts_.watch.LookForNewTables());
  }
  return parts_.applier.position();
}

absl::Status Steering::PollGate() {
  RETURN_IF_ERROR(OfApply(parts_.applier.FreeConnection()));
  return OfApply(parts_.gate.Poll());
}

absl::Status Steering::Commit(Lsn position) {
  next_idle_commit_ = MonotonicNow() + kIdleCommitInterval;
  RETURN_IF_ERROR(OfApply(parts_.applier.Flush(position).status()));
  if (parts_.applier.position() < position) return absl::OkStatus();
  parts_.monitor.NoteApplied(parts_.applier.position(),
                             std::exchange(unflushed_, std::nullopt).value_or(absl::InfinitePast()),
                             parts_.stats);
  return absl::OkStatus();
}

// One that is early already had committed before the hold began, and so is within any limit.
bool Steering::AcceptsEarly() const {
  return !parts_.gate.is_held() && parts_.applier.AcceptsEarly();
}

absl::Status Steering::WriteEarly(uint32_t xid, const cdc::Changes& part) {
  is_early_ = true;
  return OfApply(parts_.applier.WriteEarly(xid, part));
}

absl::Status Steering::FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) {
  is_early_ = false;
  unflushed_ = transaction.commit_time;
  return OfApply(parts_.applier.FinishEarly(transaction, rest));
}

absl::Status Steering::AbandonEarly() {
  is_early_ = false;
  return OfApply(parts_.applier.AbandonEarly());
}

}  // namespace pgbarge::replicator
