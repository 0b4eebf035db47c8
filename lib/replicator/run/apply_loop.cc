#include "lib/replicator/run/apply_loop.h"

#include <utility>

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::replicator {
namespace {

// How often the target's stored LSN is advanced over WAL that has no published changes.
constexpr absl::Duration kIdleCommitInterval = absl::Seconds(1);

// Says what a transient error has interrupted. Other errors name their table.
absl::Status OfApply(const absl::Status& status) {
  return absl::IsUnavailable(status) ? Annotate(status, "could not apply to the target") : status;
}

}  // namespace

absl::Status EndSessionAt(const absl::StatusOr<source::PublicationChange>& change) {
  if (!change.ok() || *change == source::PublicationChange::kNone) return change.status();
  // The next session also stores a new member, so that no later run overlooks its replacement.
  return Outdated(*change == source::PublicationChange::kMemberAdded
                      ? "the publication has grown"
                      : "the publication was altered or dropped");
}

ApplyLoop::ApplyLoop(Parts parts, Goal goal) : parts_(std::move(parts)), goal_(goal) {
  if (!goal.end) parts_.watch.AllowAnnouncements();
}

absl::Status ApplyLoop::Write(const cdc::Transaction& transaction) {
  if (parts_.pause_lock.is_paused()) {
    RETURN_IF_ERROR(WaitUntilAllowed(transaction));
  }
  unflushed_ = transaction.commit_time;
  RETURN_IF_ERROR(parts_.sync.Defer(transaction));
  return OfApply(parts_.applier.Write(transaction));
}

absl::Status ApplyLoop::WaitUntilAllowed(const cdc::Transaction& transaction) {
  PauseLock& pause_lock = parts_.pause_lock;
  Backoff delays(absl::Milliseconds(1), absl::Milliseconds(20));
  Backoff notices(absl::Seconds(5), absl::Minutes(10));
  absl::Time next_notice = MonotonicNow() + notices.Next();
  while (pause_lock.is_paused() && transaction.end_lsn > pause_lock.limit()) {
    // All before this transaction has been written.
    parts_.applier.RequireDurable();
    RETURN_IF_ERROR(Commit(transaction.commit_lsn));
    RETURN_IF_ERROR(Sleep(delays.Next(), parts_.stop));
    RETURN_IF_ERROR(PollPauseLock());
    if (MonotonicNow() < next_notice) continue;
    next_notice = MonotonicNow() + notices.Next();
    ASSIGN_OR_RETURN(const std::string holder, pause_lock.DescribeHolder());
    LOG(WARNING) << "apply is paused by the target's " << holder
                 << "\nHINT: That is verify or cutover; or an earlier session that the server "
                    "cannot end, as its process is frozen.";
  }
  return absl::OkStatus();
}

absl::StatusOr<Lsn> ApplyLoop::Flush(Lsn position) {
  RETURN_IF_ERROR(EndSessionAt(parts_.monitor.change()));
  // In these cases, and before tables are tended, others act on what has been applied.
  const bool is_awaited = parts_.pause_lock.is_paused() || (goal_.end && position >= *goal_.end);
  if (is_awaited) parts_.applier.RequireDurable();
  if (unflushed_ || is_awaited || MonotonicNow() >= next_idle_commit_) {
    RETURN_IF_ERROR(Commit(position));
  }
  if (parts_.pause_lock.IsDue()) {
    RETURN_IF_ERROR(PollPauseLock());
  }
  const bool tends_tables = !is_early_ && (parts_.watch.IsDue(position) || goal_.ends_when_synced ||
                                           (!goal_.end && parts_.sync.is_busy()));
  if (tends_tables) {
    parts_.applier.RequireDurable();
    RETURN_IF_ERROR(Commit(position));
    RETURN_IF_ERROR(TendTables(position));
  }
  // Adding a table ends the session. That waits for an early transaction to commit, as the new
  // session would have to read it again, and for a copy that is under way.
  const bool may_end = !parts_.pause_lock.is_paused() && !is_early_ && !parts_.sync.is_copying();
  if (may_end && !goal_.end && parts_.pause_lock.has_request())
    return Outdated("a table is to be copied again");
  if (may_end && goal_.retry_tables) {
    if (MonotonicNow() > *goal_.retry_tables) return Outdated("new tables are waiting");
    const std::vector<source::UserTable> tables = parts_.monitor.TakeNewTables();
    if (!tables.empty())
      return Outdated("table " + tables[0].name.ToString() + " is new on the source");
  }
  return parts_.applier.durable();
}

absl::Status ApplyLoop::TendTables(Lsn position) {
  RETURN_IF_ERROR(parts_.watch.Step(position));
  if (goal_.end) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool has_ended,
                   parts_.sync.Step(position, /*may_start=*/!parts_.pause_lock.is_paused()));
  if (has_ended) parts_.watch.JudgeAgain();
  is_synced_ =
      goal_.ends_when_synced && !parts_.sync.is_busy() && !parts_.watch.awaits_tables(position);
  return is_synced_ ? absl::AbortedError("all tables are in sync") : absl::OkStatus();
}

absl::Status ApplyLoop::PollPauseLock() {
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(OfApply(parts_.applier.FreeConnection()));
  return OfApply(parts_.pause_lock.Poll(MonotonicNow() - start));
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

// A transaction that is already being applied early committed before the pause began, and so is
// within any limit. A copy gets its tables' changes only from whole transactions.
bool ApplyLoop::AcceptsEarly() const {
  return !parts_.pause_lock.is_paused() && !parts_.sync.is_copying() &&
         parts_.applier.AcceptsEarly();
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
