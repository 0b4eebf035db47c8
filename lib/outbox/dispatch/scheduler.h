// The state that a worker shares with its handler threads.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_SCHEDULER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_SCHEDULER_H_

#include <array>
#include <condition_variable>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "lib/base/mutex.h"
#include "lib/outbox/dispatch/key_queues.h"

namespace pgbarge::outbox {

using Job = KeyQueues::Job;

struct Outcome {
  enum class Kind { kHandled, kFailed, kNotTried };

  Kind kind = Kind::kHandled;
  std::string error;
  bool is_bad_event = false;
};

// Hands jobs from a worker's key queues to its handler threads, and collects their results. A job
// is one call of the handler. Times are MonotonicNow().
class Scheduler {
 public:
  // Access to the key queues, which are locked for as long as this object lives.
  class Access {
   public:
    explicit Access(Scheduler& scheduler) : scheduler_(scheduler), lock_(scheduler.mutex_) {}
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access() { scheduler_.WakeThread(); }

    KeyQueues* operator->() const ABSL_NO_THREAD_SAFETY_ANALYSIS { return &scheduler_.queues_; }
    KeyQueues& operator*() const ABSL_NO_THREAD_SAFETY_ANALYSIS { return scheduler_.queues_; }

   private:
    Scheduler& scheduler_;
    MutexLock lock_;
  };

  struct Activity {
    int running = 0;
    int abandoned = 0;
    Lanes with_abandoned;
    // When each lane's oldest running job began, or the infinite future.
    std::array<absl::Time, kLaneCount> since;
  };

  explicit Scheduler(Subscription subscription);
  const Subscription& subscription() const { return subscription_; }
  size_t events_at_once() const { return subscription_.concurrency * max_events_; }

  // For handler threads.

  // Reports the `outcome` of `job`, unless the job is empty, and waits for events to fill it with.
  // Returns false after Close().
  bool Next(Job& job, const Outcome& outcome);
  // A transactional job can time out only between EnterHandler() and LeaveHandler(). EnterHandler()
  // returns false if the job must not run after all. LeaveHandler() returns the id of the worker in
  // whose name the job may commit, or nothing if the job is abandoned.
  bool EnterHandler(Job& job);
  std::optional<std::string> LeaveHandler(Job& job);

  // For the worker.

  Access Lock() { return Access(*this); }
  // Lets jobs start only until `expiry`, so that a process that was frozen does not run events that
  // others have taken over.
  void SetLease(const std::string& worker, absl::Time expiry);
  // Fails and abandons the jobs that are past the timeout, and reports what is running.
  Activity Supervise();
  // Parks the events that wait behind an abandoned job, and behind any job if a thread is idle, so
  // that other keys' events can be read.
  void MakeRoom();
  // Requests all running jobs to stop.
  void Interrupt();
  // Requests all running jobs to stop, discards their results, and leaves their events unfinished.
  void Abandon();
  // Waits until `deadline`, until WakeWorker() is called, or until a job's end makes `is_due` true.
  // Returns true after WakeWorker().
  bool Await(absl::Time deadline, const std::function<bool(const KeyQueues&)>& is_due);

  // For any thread.

  void WakeWorker();
  // Starts no more jobs. From now on, a failure does not count as an attempt.
  void Close();

 private:
  bool CanStart() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Settle(Job& job, const Outcome& outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Subscription subscription_;
  const size_t max_events_;

  Mutex mutex_;
  std::condition_variable work_;
  std::condition_variable worker_wakeup_;
  KeyQueues queues_ ABSL_GUARDED_BY(mutex_);
  std::vector<Job*> running_ ABSL_GUARDED_BY(mutex_);
  std::vector<Job*> abandoned_ ABSL_GUARDED_BY(mutex_);
  std::string worker_ ABSL_GUARDED_BY(mutex_);
  absl::Time expiry_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  const std::function<bool(const KeyQueues&)>* is_due_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool is_woken_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_SCHEDULER_H_
