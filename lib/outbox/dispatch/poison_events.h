// How a worker finds the event that crashes its process. No I/O.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_POISON_EVENTS_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_POISON_EVENTS_H_

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <vector>

#include "absl/time/time.h"

namespace pgbarge::outbox {

// Lanes that are taken over this often without progress have each attempt recorded first.
inline constexpr int kSuspectTakeovers = 2;

// Tells when lanes that were taken over have made progress: once all that their last worker may
// have been handling has been through. That is what it was running, and what it got through after
// its last checkpoint, for which two seconds are ample. Progress of other keys alone proves
// nothing.
class Probation {
 public:
  Probation() = default;
  Probation(absl::Time now, size_t events_at_once)
      : earliest_(now + absl::Seconds(2)), left_(2 * events_at_once) {}

  void Count(size_t events) { left_ -= std::min(left_, events); }

  bool IsOver(absl::Time now, bool is_caught_up, absl::Time oldest_job) {
    if (is_caught_up || (left_ == 0 && now >= earliest_)) served_ = std::min(served_, now);
    return oldest_job > served_;
  }

 private:
  absl::Time earliest_;
  size_t left_ = 0;
  absl::Time served_ = absl::InfiniteFuture();
};

// Gives the workers of a process turns at trials (strands.h), first come first served.
class TrialQueue {
 public:
  // Joins the queue, unless `worker` is in it. True if it is its turn.
  bool Enter(const void* worker) {
    const std::scoped_lock lock(mutex_);
    if (std::find(queue_.begin(), queue_.end(), worker) == queue_.end()) queue_.push_back(worker);
    return queue_.front() == worker;
  }

  void Leave(const void* worker) {
    const std::scoped_lock lock(mutex_);
    std::erase(queue_, worker);
  }

 private:
  std::mutex mutex_;
  std::vector<const void*> queue_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_POISON_EVENTS_H_
