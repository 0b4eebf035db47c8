#include "lib/outbox/dispatch/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/wait.h"

namespace pgbarge::outbox {
namespace {

// Releases `lock`, and then requests `jobs` to stop, which runs the handlers' own callbacks.
void UnlockAndStop(MutexLock& lock, const std::vector<Job*>& jobs) {
  auto sources = Collect(jobs, &Job::stop);
  lock.unlock();
  for (const std::stop_source& source : sources) source.request_stop();
}

}  // namespace

Scheduler::Scheduler(Subscription subscription)
    : subscription_(std::move(subscription)),
      max_events_(std::holds_alternative<BatchHandler>(subscription_.handler)
                      ? subscription_.batch_size
                      : 1),
      queues_(subscription_) {}

bool Scheduler::CanStart() const {
  return queues_.HasReady() && std::ssize(running_) < subscription_.concurrency;
}

void Scheduler::WakeThread() {
  if (CanStart()) work_.notify_one();
}

void Scheduler::Settle(Job& job, const Outcome& outcome) {
  if (job.is_abandoned) {
    std::erase(abandoned_, &job);
  } else {
    std::erase(running_, &job);
    if (outcome.kind == Outcome::Kind::kHandled) {
      queues_.Succeed(job);
    } else if (outcome.kind == Outcome::Kind::kFailed && !is_closed_) {
      queues_.Fail(job, outcome.error, outcome.is_bad_event);
    } else {
      queues_.PutBack(job);
    }
  }
  queues_.End(job);
  // A source that was stopped, or is about to be, cannot serve again.
  if (std::exchange(job.is_abandoned, false)) job.stop = {};
  if (is_due_ != nullptr && (is_closed_ || (*is_due_)(queues_))) {
    is_due_ = nullptr;
    worker_wakeup_.notify_one();
  }
}

bool Scheduler::Next(Job& job, const Outcome& outcome) {
  MutexLock lock(mutex_);
  if (!job.events.empty()) Settle(job, outcome);
  work_.wait(lock, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    job.started = MonotonicNow();
    return is_closed_ || (CanStart() && job.started < expiry_);
  });
  if (is_closed_) return false;
  queues_.Start(job, max_events_);
  job.is_timed = !std::holds_alternative<TransactionalHandler>(subscription_.handler);
  running_.push_back(&job);
  WakeThread();
  return true;
}

bool Scheduler::EnterHandler(Job& job) {
  const MutexLock lock(mutex_);
  job.started = MonotonicNow();
  job.is_timed = true;
  return !job.is_abandoned && job.started < expiry_;
}

std::optional<std::string> Scheduler::LeaveHandler(Job& job) {
  const MutexLock lock(mutex_);
  if (job.is_abandoned) return std::nullopt;
  job.is_timed = false;
  return worker_;
}

void Scheduler::SetLease(const std::string& worker, absl::Time expiry) {
  const MutexLock lock(mutex_);
  worker_ = worker;
  expiry_ = expiry;
  WakeThread();
}

Scheduler::Activity Scheduler::Supervise() {
  Activity activity;
  activity.since.fill(absl::InfiniteFuture());
  std::vector<Job*> late;
  MutexLock lock(mutex_);
  const absl::Time now = MonotonicNow();
  for (Job* job : std::vector(running_)) {
    if (now - job->started >= subscription_.handler_timeout && job->is_timed) {
      queues_.Fail(*job, absl::StrCat("the handler did not return within ",
                                      absl::FormatDuration(subscription_.handler_timeout)));
      job->is_abandoned = true;
      abandoned_.push_back(job);
      std::erase(running_, job);
      late.push_back(job);
      continue;
    }
    for (const Job::Origin& origin : job->origins) {
      absl::Time& since = activity.since[origin.queue->lane];
      since = std::min(since, job->started);
    }
  }
  for (const Job* job : abandoned_) {
    for (const Job::Origin& origin : job->origins) activity.with_abandoned.set(origin.queue->lane);
  }
  activity.running = static_cast<int>(running_.size());
  activity.abandoned = static_cast<int>(abandoned_.size());
  WakeThread();
  UnlockAndStop(lock, late);
  return activity;
}

void Scheduler::MakeRoom() {
  const MutexLock lock(mutex_);
  for (const Job* job : abandoned_) queues_.Evict(*job);
  if (std::ssize(running_) == subscription_.concurrency) return;
  for (const Job* job : running_) queues_.Evict(*job);
}

void Scheduler::Interrupt() {
  MutexLock lock(mutex_);
  UnlockAndStop(lock, running_);
}

void Scheduler::Abandon() {
  MutexLock lock(mutex_);
  expiry_ = absl::InfinitePast();
  for (Job* job : running_) {
    queues_.PutBack(*job);
    job->is_abandoned = true;
    abandoned_.push_back(job);
  }
  UnlockAndStop(lock, std::exchange(running_, {}));
}

bool Scheduler::Await(absl::Time deadline, const std::function<bool(const KeyQueues&)>& is_due) {
  MutexLock lock(mutex_);
  if (!is_due(queues_)) {
    is_due_ = &is_due;
    worker_wakeup_.wait_for(
        lock, absl::ToChronoNanoseconds(deadline - MonotonicNow()),
        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return is_woken_ || is_due_ == nullptr; });
    is_due_ = nullptr;
  }
  return std::exchange(is_woken_, false);
}

void Scheduler::WakeWorker() {
  const MutexLock lock(mutex_);
  is_woken_ = true;
  worker_wakeup_.notify_one();
}

void Scheduler::Close() {
  const MutexLock lock(mutex_);
  is_closed_ = is_woken_ = true;
  work_.notify_all();
  worker_wakeup_.notify_one();
}

}  // namespace pgbarge::outbox
