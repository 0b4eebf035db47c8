#include "lib/outbox/dispatch/lease_loop.h"

#include <algorithm>
#include <numeric>

#include "absl/algorithm/container.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/dispatch/event_fetcher.h"
#include "lib/outbox/log/cursor.h"

namespace pgbarge::outbox {
namespace {

constexpr absl::Duration kCheckpointInterval = absl::Milliseconds(100);
constexpr size_t kEventsPerCheckpoint = 1000;
// For a cursor that has only passed other topics' events.
constexpr absl::Duration kLazyCheckpointInterval = absl::Seconds(1);

class Shift {
 public:
  explicit Shift(const Workplace& workplace)
      : options_(workplace.options),
        subscription_(workplace.scheduler.subscription()),
        store_(workplace.store),
        scheduler_(workplace.scheduler),
        add_threads_(workplace.add_threads),
        stop_(workplace.stop),
        trials_(workplace.trials),
        feed_(store_, scheduler_, cursor_, options_.poll_interval) {}
  Shift(const Shift&) = delete;
  Shift& operator=(const Shift&) = delete;
  ~Shift() { trials_.Leave(this); }

  absl::Status Run() {
    while (!stop_.stop_requested() && !is_drained_) {
      RETURN_IF_ERROR(Maintain());
      ASSIGN_OR_RETURN(const bool has_moved, feed_.Fetch(OpenLanes(), now_));
      if (has_moved) CheckpointWithin(kLazyCheckpointInterval);
      RETURN_IF_ERROR(CheckDrained());
      Wait();
    }
    return Close();
  }

 private:
  // All but taking in events.
  absl::Status Maintain() {
    now_ = MonotonicNow();
    if (now_ >= next_renewal_) {
      RETURN_IF_ERROR(Renew());
    }
    const Scheduler::Activity activity = scheduler_.Supervise();
    add_threads_(activity.abandoned);
    running_ = activity.running;
    ReviewProbation(activity);

    // These were closed before that look at the jobs, so they stay idle.
    Lanes idle_leaving;
    for (int lane = 0; lane < kLaneCount; ++lane) {
      idle_leaving[lane] = leaving_[lane] && activity.since[lane] == absl::InfiniteFuture();
    }
    return CheckpointIfDue(idle_leaving & ~activity.with_abandoned);
  }

  absl::Status Renew() {
    next_renewal_ = now_ + std::min(options_.lease / 4, absl::Seconds(1));
    ASSIGN_OR_RETURN(const size_t share, store_.Renew());
    scheduler_.SetLease(store_.worker(), now_ + options_.lease);
    if (cursor_.lanes().count() < share && !stop_.stop_requested()) {
      ASSIGN_OR_RETURN(const std::vector<Share> claimed, store_.Claim());
      for (const Share& one : claimed) Adopt(one);
    }
    ChooseLeaving(share);
    if (!cursor_.lanes()[0]) return absl::OkStatus();
    absl::Status tidied = store_.Tidy();
    if (IsInterruption(tidied)) return tidied;
    LOG_IF(WARNING, !tidied.ok() && tidied != last_tidied_) << FirstLine(tidied);
    last_tidied_ = tidied;
    return absl::OkStatus();
  }

  void Adopt(const Share& share) {
    cursor_.Adopt(share);
    feed_.OnNewLanes();
    next_checkpoint_ = now_;  // It is the barrier for their holes.
    if (share.takeovers == 0) return;
    LOG(INFO) << "subscription \"" << subscription_.name << "\" takes over " << share.lanes.count()
              << " lane(s) from a dispatcher that has died or frozen";
    probation_ = Probation(now_, scheduler_.events_at_once());
  }

  // Those that will be idle soonest, so that a hung handler does not hold up its lane.
  void ChooseLeaving(size_t share) {
    const size_t owned = cursor_.lanes().count();
    const Scheduler::Activity activity = scheduler_.Supervise();
    std::array<int, kLaneCount> lanes;
    std::iota(lanes.rbegin(), lanes.rend(), 0);
    absl::c_stable_sort(lanes, [&](int a, int b) { return activity.since[a] > activity.since[b]; });
    leaving_.reset();
    for (const int lane : lanes) {
      leaving_[lane] = cursor_.lanes()[lane] && !activity.with_abandoned[lane] &&
                       owned - leaving_.count() > share;
    }
    SetLanes();
  }

  Lanes OpenLanes() const { return cursor_.lanes() & ~leaving_; }

  void SetLanes() {
    scheduler_.Lock()->SetLanes(OpenLanes(), cursor_.LanesTakenOver(kSuspectTakeovers));
  }

  void ReviewProbation(const Scheduler::Activity& activity) {
    if (cursor_.LanesTakenOver(1).none()) return;
    const bool is_caught_up = feed_.is_exhausted() && scheduler_.Lock()->size() == 0;
    if (!probation_.IsOver(now_, is_caught_up, *absl::c_min_element(activity.since))) return;
    cursor_.ForgetTakeovers();
    SetLanes();
    next_checkpoint_ = now_;
  }

  bool MustCheckpoint(const Strands& strands) const {
    return strands.MustSave() || strands.handled_count() >= kEventsPerCheckpoint;
  }

  absl::Status CheckpointIfDue(Lanes releasing) {
    bool is_due = releasing.any();
    {
      const Scheduler::Access strands = scheduler_.Lock();
      if (strands->HasChanges()) CheckpointWithin(kCheckpointInterval);
      is_due |= MustCheckpoint(*strands) || now_ >= next_checkpoint_;
      if (!strands->IsTrialOn(now_)) QueueForTrial(strands->WantsTrial());
    }
    is_due |= turn_ == Turn::kStarting || turn_ == Turn::kEnding;
    return is_due ? Checkpoint(releasing) : absl::OkStatus();
  }

  void QueueForTrial(bool wants_one) {
    if (turn_ == Turn::kTaken) {
      turn_ = Turn::kEnding;  // Its result must be safe before another can crash the process.
    } else if (wants_one && !stop_.stop_requested()) {
      turn_ = trials_.Enter(this) ? Turn::kStarting : Turn::kWaiting;
    } else if (turn_ == Turn::kWaiting) {
      LeaveTrialQueue();
    }
  }

  void LeaveTrialQueue() {
    trials_.Leave(this);
    turn_ = Turn::kNone;
  }

  void CheckpointWithin(absl::Duration interval) {
    next_checkpoint_ = std::min(next_checkpoint_, last_checkpoint_ + interval);
  }

  absl::Status Checkpoint(Lanes releasing) {
    Changes changes;
    {
      const Scheduler::Access strands = scheduler_.Lock();
      if (strands->MustSave() || releasing.any()) feed_.Flush(*strands);
      changes = strands->TakeChanges();
      if (turn_ == Turn::kStarting) {
        turn_ = Turn::kTaken;
        if (strands->WantsTrial()) strands->RecordTrial(changes);
      }
    }
    for (const int64_t id : changes.handled) cursor_.Finish(id);
    for (const int64_t id : changes.parked) cursor_.Finish(id);
    last_checkpoint_ = MonotonicNow();
    next_checkpoint_ = absl::InfiniteFuture();
    ASSIGN_OR_RETURN(const int64_t xid, store_.Checkpoint(cursor_.SharesOf(~releasing),
                                                          cursor_.SharesOf(releasing), changes));
    if (turn_ == Turn::kEnding) LeaveTrialQueue();
    cursor_.Drop(releasing);
    cursor_.AddBarrier(xid);
    leaving_ &= ~releasing;
    {
      const Scheduler::Access strands = scheduler_.Lock();
      strands->BeginTrial();
      if (releasing.any()) strands->Drop(releasing);
    }
    probation_.Count(changes.handled.size());
    if (!changes.parked.empty() || !changes.unparked.empty()) feed_.LoadNow();
    for (const Failure& failure : changes.failures) OnSaved(failure);
    next_drain_check_ = now_;
    return absl::OkStatus();
  }

  void OnSaved(const Failure& failure) {
    if (failure.fate == Failure::XidStatus::kSuspect ||
        failure.fate == Failure::XidStatus::kWithdrawn)
      return;
    const bool is_dead = failure.fate != Failure::XidStatus::kRetry;
    feed_.RetryAt(is_dead ? now_ : MonotonicNow() + failure.delay);
    if (!is_dead && now_ < next_complaint_) return;  // An outage must not flood the log.
    next_complaint_ = now_ + absl::Seconds(1);
    LOG(WARNING) << "subscription \"" << subscription_.name << "\": event " << failure.id
                 << (is_dead ? " is dead after attempt " : " failed in attempt ")
                 << failure.attempts << ": " << failure.error;
  }

  absl::Status CheckDrained() {
    if (!options_.drain || now_ < next_drain_check_ ||
        (OpenLanes().any() && !feed_.is_read_out()) || scheduler_.Lock()->size() > 0) {
      return absl::OkStatus();
    }
    next_drain_check_ = now_ + kCheckpointInterval;
    ASSIGN_OR_RETURN(is_drained_, store_.IsDrained());
    return absl::OkStatus();
  }

  void Wait() {
    const absl::Time next_fetch = OpenLanes().none() ? absl::InfiniteFuture() : feed_.next_fetch();
    const bool wants_room = next_fetch <= MonotonicNow();
    absl::Time deadline = std::min(next_renewal_, next_checkpoint_);
    if (!wants_room) deadline = std::min(deadline, next_fetch);
    if (options_.drain || leaving_.any() || scheduler_.Lock()->size() > 0) {
      deadline = std::min(deadline, now_ + kCheckpointInterval);
    }
    if (turn_ == Turn::kWaiting) deadline = now_ + absl::Milliseconds(2);
    const bool is_nudged = scheduler_.Await(deadline, [&](const Strands& strands) {
      return MustCheckpoint(strands) || (wants_room && feed_.HasRoom(strands)) ||
             (strands.HasChanges() && next_checkpoint_ > last_checkpoint_ + kCheckpointInterval) ||
             (strands.WantsTrial() && turn_ != Turn::kWaiting && !strands.IsTrialOn(now_));
    });
    if (is_nudged) feed_.ReadNow();
  }

  absl::Status Close() {
    const absl::Time interrupt = MonotonicNow() + options_.shutdown_timeout;
    const absl::Time abandon = interrupt + absl::Seconds(1);
    while (true) {
      RETURN_IF_ERROR(Maintain());
      if (running_ == 0 || now_ >= abandon) break;
      if (now_ >= interrupt) scheduler_.Interrupt();
      scheduler_.Await(now_ + absl::Milliseconds(20),
                       [](const Strands& /*unused*/) { return false; });
    }
    scheduler_.Abandon();
    scheduler_.Lock()->SetLanes({}, {});
    return Checkpoint({});
  }

  const DispatcherOptions& options_;
  const Subscription& subscription_;
  Store& store_;
  Scheduler& scheduler_;
  const std::function<void(int)>& add_threads_;
  const std::stop_token stop_;
  TrialQueue& trials_;

  Cursor cursor_;
  Feed feed_;
  Lanes leaving_;  // Beyond its share. Nothing starts in them, and each goes once it is idle.
  int running_ = 0;
  bool is_drained_ = false;
  absl::Status last_tidied_;

  absl::Time now_;
  absl::Time last_checkpoint_;
  absl::Time next_checkpoint_ = absl::InfiniteFuture();
  absl::Time next_renewal_;
  absl::Time next_drain_check_;
  absl::Time next_complaint_;

  Probation probation_;
  enum class Turn { kNone, kWaiting, kStarting, kTaken, kEnding } turn_ = Turn::kNone;
};

}  // namespace

absl::Status WorkShift(const Workplace& workplace) {
  absl::Status status = Shift(workplace).Run();
  workplace.scheduler.Abandon();
  workplace.scheduler.Lock()->Clear();
  // The next shift's Enlist() does this too.
  if (!absl::IsUnavailable(status)) status.Update(workplace.store.Retire());
  return status;
}

}  // namespace pgbarge::outbox
