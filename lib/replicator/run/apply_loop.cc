#include "lib/replicator/run/apply_loop.h"

#include <utility>

#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kPollInterval = absl::Seconds(3);
// How often the position follows WAL that holds nothing for us.
constexpr absl::Duration kIdleCommitInterval = absl::Seconds(1);

// Other errors say for themselves where they come from.
absl::Status OfApply(const absl::Status& status) {
  return absl::IsUnavailable(status) ? Annotate(status, "could not apply to the target") : status;
}

}  // namespace

ApplyLoop::ApplyLoop(Parts parts, std::optional<Lsn> end)
    : parts_(std::move(parts)), end_(end), next_look_(MonotonicNow() + kPollInterval) {}

absl::Status ApplyLoop::Write(const cdc::Transaction& transaction) {
  if (parts_.pause_lock.is_paused()) {
    RETURN_IF_ERROR(WaitUntilAllowed(transaction));
  }
  unflushed_ = transaction.commit_time;
  return OfApply(parts_.applier.Write(transaction));
}

absl::Status ApplyLoop::WaitUntilAllowed(const cdc::Transaction& transaction) {
  PauseLock& pause_lock = parts_.pause_lock;
  Backoff delays(absl::Milliseconds(1), absl::Milliseconds(20));
  while (pause_lock.is_paused() && transaction.end_lsn > pause_lock.limit()) {
    // All before this transaction has been written.
    RETURN_IF_ERROR(Commit(transaction.commit_lsn));
    RETURN_IF_ERROR(Sleep(delays.Next(), parts_.stop));
    RETURN_IF_ERROR(PollPauseLock());
  }
  return absl::OkStatus();
}

absl::StatusOr<Lsn> ApplyLoop::Flush(Lsn position) {
  const bool looks = MonotonicNow() >= next_look_;
  if (looks) {
    next_look_ = MonotonicNow() + kPollInterval;
    RETURN_IF_ERROR(parts_.watch.Look());
  }
  if (parts_.pause_lock.IsDue()) {
    RETURN_IF_ERROR(PollPauseLock());
  }
  if (unflushed_ || parts_.pause_lock.is_paused() || (end_ && position >= *end_) ||
      MonotonicNow() >= next_idle_commit_) {
    RETURN_IF_ERROR(Commit(position));
  }
  // A new session would have to read again what is not committed.
  if (looks && !end_ && !parts_.pause_lock.is_paused() && !is_early_) {
    RETURN_IF_ERROR(parts_.watch.LookForNewTables());
  }
  return parts_.applier.position();
}

absl::Status ApplyLoop::PollPauseLock() {
  RETURN_IF_ERROR(OfApply(parts_.applier.FreeConnection()));
  return OfApply(parts_.pause_lock.Poll());
}

absl::Status ApplyLoop::Commit(Lsn position) {
  next_idle_commit_ = MonotonicNow() + kIdleCommitInterval;
  RETURN_IF_ERROR(OfApply(parts_.applier.Flush(position).status()));
  if (parts_.applier.position() < position) return absl::OkStatus();
  parts_.progress.SetApplied(parts_.applier.position(),
                             std::exchange(unflushed_, std::nullopt).value_or(absl::InfinitePast()),
                             parts_.stats);
  return absl::OkStatus();
}

// One that is early already had committed before the hold began, and so is within any limit.
bool ApplyLoop::AcceptsEarly() const {
  return !parts_.pause_lock.is_paused() && parts_.applier.AcceptsEarly();
}

absl::Status ApplyLoop::WriteEarly(uint32_t xid, const cdc::Changes& part) {
  is_early_ = true;
  return OfApply(parts_.applier.WriteEarly(xid, part));
}

absl::Status ApplyLoop::FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) {
  is_early_ = false;
  unflushed_ = transaction.commit_time;
  return OfApply(parts_.applier.FinishEarly(transaction, rest));
}

absl::Status ApplyLoop::AbandonEarly() {
  is_early_ = false;
  return OfApply(parts_.applier.AbandonEarly());
}

}  // namespace pgbarge::replicator
