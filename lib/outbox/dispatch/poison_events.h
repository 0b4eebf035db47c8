// Helpers for finding a poison event: one whose handler crashes the process. A crash shows as a
// takeover, in which another worker claims the lanes (groups of keys) of one whose lease has
// expired. Nothing here does I/O.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_POISON_EVENTS_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_POISON_EVENTS_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/time/time.h"
#include "lib/base/mutex.h"

namespace pgbarge::outbox {

// In lanes that are taken over this often without progress, each attempt is recorded before it is
// made.
inline constexpr int kSuspectTakeovers = 2;

// The time for which lanes are watched after a takeover. It ends once every event that the previous
// worker may have been handling has been handled again: those that it was running, and those that
// it finished after its last checkpoint, for which two seconds are ample. Progress of other keys
// alone proves nothing.
class ObservationPeriod {
 public:
  ObservationPeriod() = default;
  ObservationPeriod(absl::Time now, size_t events_at_once)
      : earliest_(now + absl::Seconds(2)), left_(2 * events_at_once) {}

  void Count(size_t events) { left_ -= std::min(left_, events); }

  bool IsOver(absl::Time now, bool is_caught_up, absl::Time oldest_job) {
    if (is_caught_up || (left_ == 0 && now >= earliest_)) ended_ = std::min(ended_, now);
    return oldest_job > ended_;
  }

 private:
  absl::Time earliest_;
  size_t left_ = 0;
  absl::Time ended_ = absl::InfiniteFuture();
};

// Lets only one worker of a process at a time make a recorded attempt (see key_queues.h), first
// come first served.
class RecordedAttemptQueue {
 public:
  // Joins the queue, unless `worker` is in it. Returns true if `worker` is first.
  bool Enter(const void* worker) {
    const MutexLock lock(mutex_);
    if (std::find(queue_.begin(), queue_.end(), worker) == queue_.end()) queue_.push_back(worker);
    return queue_.front() == worker;
  }

  void Leave(const void* worker) {
    const MutexLock lock(mutex_);
    std::erase(queue_, worker);
  }

 private:
  Mutex mutex_;
  std::vector<const void*> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_POISON_EVENTS_H_
