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

constexpr absl::Duration kShortestHopelessOutage = absl::Seconds(10);

class LeaseLoop {
 public:
  LeaseLoop(const DispatcherOptions& options, WorkerStore& store, Scheduler& scheduler,
            RecordedAttemptQueue& recorded_attempts,
            const std::function<void(int abandoned_jobs)>& add_threads, std::stop_token stop)
      : options_(options),
        subscription_(scheduler.subscription()),
        store_(store),
        scheduler_(scheduler),
        add_threads_(add_threads),
        stop_(std::move(stop)),
        recorded_attempts_(recorded_attempts),
        fetcher_(store_, scheduler_, cursor_, options_.poll_interval) {}
  LeaseLoop(const LeaseLoop&) = delete;
  LeaseLoop& operator=(const LeaseLoop&) = delete;
  ~LeaseLoop() { recorded_attempts_.Leave(this); }

  absl::Status Run() {
    while (!stop_.stop_requested() && !is_drained_) {
      RETURN_IF_ERROR(Maintain());
      ASSIGN_OR_RETURN(const bool has_moved, fetcher_.Fetch(OpenLanes(), now_));
      if (has_moved) CheckpointWithin(kLazyCheckpointInterval);
      RETURN_IF_ERROR(CheckDrained());
      if (IsDrainHopeless()) {
        scheduler_.Close();
        RETURN_IF_ERROR(Close());
        return Refusal("every attempt has failed, so it cannot be drained",
                       "No event is lost. Mend the cause that the warnings name, and drain again.");
      }
      Wait();
    }
    return Close();
  }

 private:
  // Does everything but fetch events: renews the lease, times out handlers, and checkpoints.
  absl::Status Maintain() {
    now_ = MonotonicNow();
    if (now_ >= next_renewal_) {
      RETURN_IF_ERROR(Renew());
    }
    const Scheduler::Activity activity = scheduler_.Supervise();
    add_threads_(activity.abandoned);
    running_ = activity.running;
    EndObservationIfOver(activity);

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
      ASSIGN_OR_RETURN(const std::vector<LaneProgress> claimed, store_.Claim());
      for (const LaneProgress& one : claimed) AddLanes(one);
    }
    ChooseLeaving(share);
    if (!cursor_.lanes()[0]) return absl::OkStatus();
    absl::Status removal = store_.RemoveOldEvents();
    if (IsInterruption(removal)) return removal;
    LOG_IF(WARNING, !removal.ok() && removal != last_removal_) << FirstLine(removal);
    last_removal_ = removal;
    return absl::OkStatus();
  }

  void AddLanes(const LaneProgress& share) {
    cursor_.AddLanes(share);
    fetcher_.OnNewLanes();
    next_checkpoint_ = now_;  // The checkpoint's xid is the barrier for their id gaps.
    if (share.takeovers == 0) return;
    LOG(INFO) << "subscription \"" << subscription_.name << "\" takes over " << share.lanes.count()
              << " lane(s) from a dispatcher that has died or frozen";
    observation_ = ObservationPeriod(now_, scheduler_.events_at_once());
  }

  // Chooses the lanes to give up so that `share` remain. It prefers those that will be idle
  // soonest, so that a hung handler does not delay the handover.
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

  void EndObservationIfOver(const Scheduler::Activity& activity) {
    if (cursor_.LanesTakenOver(1).none()) return;
    const bool is_caught_up = fetcher_.is_exhausted() && scheduler_.Lock()->size() == 0;
    if (!observation_.IsOver(now_, is_caught_up, *absl::c_min_element(activity.since))) return;
    cursor_.ForgetTakeovers();
    SetLanes();
    next_checkpoint_ = now_;
  }

  bool MustCheckpoint(const KeyQueues& queues) const {
    return queues.MustSave() || queues.handled_count() >= kEventsPerCheckpoint;
  }

  absl::Status CheckpointIfDue(Lanes releasing) {
    bool is_due = releasing.any();
    {
      const Scheduler::Access queues = scheduler_.Lock();
      if (queues->HasChanges()) CheckpointWithin(kCheckpointInterval);
      is_due |= MustCheckpoint(*queues) || now_ >= next_checkpoint_;
      if (!queues->IsRecordedAttemptRunning(now_))
        QueueForRecordedAttempt(queues->WantsRecordedAttempt());
    }
    is_due |= recording_ == Recording::kStarting || recording_ == Recording::kEnding;
    return is_due ? Checkpoint(releasing) : absl::OkStatus();
  }

  void QueueForRecordedAttempt(bool wants_one) {
    if (recording_ == Recording::kRunning) {
      recording_ =
          Recording::kEnding;  // Its result must be safe before another can crash the process.
    } else if (wants_one && !stop_.stop_requested()) {
      recording_ = recorded_attempts_.Enter(this) ? Recording::kStarting : Recording::kWaiting;
    } else if (recording_ == Recording::kWaiting) {
      LeaveRecordedAttemptQueue();
    }
  }

  void LeaveRecordedAttemptQueue() {
    recorded_attempts_.Leave(this);
    recording_ = Recording::kNone;
  }

  void CheckpointWithin(absl::Duration interval) {
    next_checkpoint_ = std::min(next_checkpoint_, last_checkpoint_ + interval);
  }

  absl::Status Checkpoint(Lanes releasing) {
    Changes changes;
    {
      const Scheduler::Access queues = scheduler_.Lock();
      if (queues->MustSave() || releasing.any()) fetcher_.Flush(*queues);
      changes = queues->TakeChanges();
      if (recording_ == Recording::kStarting) {
        recording_ = Recording::kRunning;
        if (queues->WantsRecordedAttempt()) queues->RecordAttempt(changes);
      }
    }
    for (const int64_t id : changes.handled) cursor_.Finish(id);
    for (const int64_t id : changes.parked) cursor_.Finish(id);
    last_checkpoint_ = MonotonicNow();
    next_checkpoint_ = absl::InfiniteFuture();
    ASSIGN_OR_RETURN(const int64_t xid, store_.Checkpoint(cursor_.ProgressOf(~releasing),
                                                          cursor_.ProgressOf(releasing), changes));
    if (!changes.revived.empty()) {
      RETURN_IF_ERROR(store_.Redrive(changes.revived));
      LOG(INFO) << "subscription \"" << subscription_.name << "\" redrives "
                << changes.revived.size() << " event(s) that died as an outage began";
    }
    if (recording_ == Recording::kEnding) LeaveRecordedAttemptQueue();
    cursor_.Drop(releasing);
    cursor_.AddBarrier(xid);
    leaving_ &= ~releasing;
    {
      const Scheduler::Access queues = scheduler_.Lock();
      queues->BeginRecordedAttempt();
      if (releasing.any()) queues->Drop(releasing);
    }
    observation_.Count(changes.handled.size());
    counters_.handled += changes.handled.size();
    counters_.revived += changes.revived.size();
    if (!changes.parked.empty() || !changes.unparked.empty() || !changes.revived.empty())
      fetcher_.LoadNow();
    for (const Failure& failure : changes.failures) OnSaved(failure);
    next_drain_check_ = now_;
    return absl::OkStatus();
  }

  void OnSaved(const Failure& failure) {
    if (failure.kind == Failure::Kind::kSuspect || failure.kind == Failure::Kind::kWithdrawn)
      return;
    const bool is_dead =
        failure.kind == Failure::Kind::kDead || failure.kind == Failure::Kind::kBlock;
    ++counters_.failures;
    counters_.died += is_dead ? 1 : 0;
    fetcher_.RetryAt(is_dead ? now_ : MonotonicNow() + failure.delay);
    if (!is_dead && now_ < next_warning_) return;  // An outage must not flood the log.
    next_warning_ = now_ + absl::Seconds(1);
    if (failure.kind == Failure::Kind::kOutage) {
      LOG(WARNING) << "subscription \"" << subscription_.name
                   << "\": every attempt fails, so none is counted; event " << failure.id << ": "
                   << failure.error;
      return;
    }
    LOG(WARNING) << "subscription \"" << subscription_.name << "\": event " << failure.id
                 << (is_dead ? " is dead after attempt " : " failed in attempt ")
                 << failure.attempts << ": " << failure.error;
  }

  // Whether a drain has met an outage that is longer than all attempts of an event would take.
  bool IsDrainHopeless() {
    absl::Duration length = scheduler_.Lock()->outage().length();
    if (subscription_.handler_outage) length = std::max(length, subscription_.handler_outage());
    counters_.outage_milliseconds = absl::ToInt64Milliseconds(length);
    if (!options_.drain || length < kShortestHopelessOutage) return false;
    absl::Duration left = length;
    absl::Duration delay = subscription_.first_retry_delay;
    for (int attempt = 1; attempt < subscription_.max_attempts && left >= absl::ZeroDuration() &&
                          delay > absl::ZeroDuration();
         ++attempt, delay *= 2)
      left -= std::min(delay, subscription_.longest_retry_delay);
    return left >= absl::ZeroDuration();
  }

  absl::Status CheckDrained() {
    if (!options_.drain || now_ < next_drain_check_ ||
        (OpenLanes().any() && !fetcher_.is_at_log_end()) || scheduler_.Lock()->size() > 0) {
      return absl::OkStatus();
    }
    next_drain_check_ = now_ + kCheckpointInterval;
    ASSIGN_OR_RETURN(is_drained_, store_.IsDrained());
    return absl::OkStatus();
  }

  void Wait() {
    const absl::Time next_fetch =
        OpenLanes().none() ? absl::InfiniteFuture() : fetcher_.next_fetch();
    const bool wants_room = next_fetch <= MonotonicNow();
    absl::Time deadline = std::min(next_renewal_, next_checkpoint_);
    if (!wants_room) deadline = std::min(deadline, next_fetch);
    if (options_.drain || leaving_.any() || scheduler_.Lock()->size() > 0) {
      deadline = std::min(deadline, now_ + kCheckpointInterval);
    }
    if (recording_ == Recording::kWaiting) deadline = now_ + absl::Milliseconds(2);
    const bool is_woken = scheduler_.Await(deadline, [&](const KeyQueues& queues) {
      return MustCheckpoint(queues) || (wants_room && fetcher_.HasRoom(queues)) ||
             (queues.HasChanges() && next_checkpoint_ > last_checkpoint_ + kCheckpointInterval) ||
             (queues.WantsRecordedAttempt() && recording_ != Recording::kWaiting &&
              !queues.IsRecordedAttemptRunning(now_));
    });
    if (is_woken) fetcher_.ReadNow();
  }

  absl::Status Close() {
    const absl::Time interrupt = MonotonicNow() + options_.shutdown_timeout;
    const absl::Time abandon = interrupt + absl::Seconds(1);
    while (true) {
      RETURN_IF_ERROR(Maintain());
      if (running_ == 0 || now_ >= abandon) break;
      if (now_ >= interrupt) scheduler_.Interrupt();
      scheduler_.Await(now_ + absl::Milliseconds(20),
                       [](const KeyQueues& /*unused*/) { return false; });
    }
    scheduler_.Abandon();
    scheduler_.Lock()->SetLanes({}, {});
    return Checkpoint({});
  }

  const DispatcherOptions& options_;
  const Subscription& subscription_;
  WorkerStore& store_;
  Scheduler& scheduler_;
  const std::function<void(int)>& add_threads_;
  const std::stop_token stop_;
  RecordedAttemptQueue& recorded_attempts_;

  DispatchCounters& counters_ = *subscription_.counters;
  Cursor cursor_;
  EventFetcher fetcher_;
  // Lanes beyond the worker's share. Nothing starts in them, and each is freed once it is idle.
  Lanes leaving_;
  int running_ = 0;
  bool is_drained_ = false;
  absl::Status last_removal_;

  absl::Time now_;
  absl::Time last_checkpoint_;
  absl::Time next_checkpoint_ = absl::InfiniteFuture();
  absl::Time next_renewal_;
  absl::Time next_drain_check_;
  absl::Time next_warning_;

  ObservationPeriod observation_;
  // Where this worker is on its way through the queue for recorded attempts.
  enum class Recording {
    kNone,
    kWaiting,
    kStarting,
    kRunning,
    kEnding
  } recording_ = Recording::kNone;
};

}  // namespace

absl::Status RunLeaseLoop(const DispatcherOptions& options, WorkerStore& store,
                          Scheduler& scheduler, RecordedAttemptQueue& recorded_attempts,
                          const std::function<void(int abandoned_jobs)>& add_threads,
                          const std::stop_token& stop) {
  absl::Status status =
      LeaseLoop(options, store, scheduler, recorded_attempts, add_threads, stop).Run();
  scheduler.Abandon();
  scheduler.Lock()->Clear();
  // The next lease's Register() does this too.
  if (!absl::IsUnavailable(status)) status.Update(store.Deregister());
  return status;
}

}  // namespace pgbarge::outbox
