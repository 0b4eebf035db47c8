#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_SCHEDULER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_SCHEDULER_H_

#include <array>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "lib/outbox/dispatch/key_queues.h"

namespace pgbarge::outbox {

using Job = Strands::Job;

struct Outcome {
  enum class Kind { kHandled, kFailed, kNotTried };

  Kind kind = Kind::kHandled;
  std::string error;
};

// Where a worker and its handler threads meet. Times are MonotonicNow().
class Scheduler {
 public:
  // The strands, locked for as long as this lives.
  class Access {
   public:
    explicit Access(Scheduler& scheduler) : scheduler_(scheduler), lock_(scheduler.mutex_) {}
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access() { scheduler_.WakeThread(); }

    Strands* operator->() const { return &scheduler_.strands_; }
    Strands& operator*() const { return scheduler_.strands_; }

   private:
    Scheduler& scheduler_;
    std::scoped_lock<std::mutex> lock_;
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
  size_t events_at_once() const { return subscription_.concurrency * most_events_; }

  // For handler threads.

  // Reports the `outcome` of `job` unless that is empty, and waits to fill it anew. False once
  // closed.
  bool Next(Job& job, const Outcome& outcome);
  // A transactional job can time out only between these two. The first is false if it must not run
  // after all. The second gives the worker in whose name it may commit, unless it is abandoned.
  bool EnterHandler(Job& job);
  std::optional<std::string> LeaveHandler(Job& job);

  // For the worker.

  Access Lock() { return Access(*this); }
  // Jobs start only until `expiry`, so that a process that thaws does not run what others have.
  void SetLease(const std::string& worker, absl::Time expiry);
  // Fails the jobs that are past the timeout.
  Activity Supervise();
  // If a thread is idle, has all that waits behind a job parked, so that other keys can be read.
  void MakeRoom();
  // Stops the tokens of all jobs.
  void Interrupt();
  // Also discards their results, and leaves their events unfinished.
  void Abandon();
  // Returns at `deadline`, after a Nudge(), or once a job's end makes `is_due` true. True if
  // nudged.
  bool Await(absl::Time deadline, const std::function<bool(const Strands&)>& is_due);

  // For any thread.

  void Nudge();
  // No more jobs start, and a failure no longer counts as an attempt.
  void Close();

 private:
  bool CanStart() const;
  void WakeThread();
  void Settle(Job& job, const Outcome& outcome);

  const Subscription subscription_;
  const size_t most_events_;

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable attention_;
  Strands strands_;
  std::vector<Job*> running_;
  std::vector<Job*> abandoned_;
  std::string worker_;
  absl::Time expiry_ = absl::InfinitePast();
  const std::function<bool(const Strands&)>* is_due_ = nullptr;
  bool is_nudged_ = false;
  bool is_closed_ = false;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_SCHEDULER_H_
