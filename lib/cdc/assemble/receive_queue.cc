#include "lib/cdc/assemble/receive_queue.h"

#include <utility>

namespace pgbarge::cdc {

void Inbox::Put(const Arrivals& arrivals) {
  std::unique_lock lock(mutex_);
  if (waiting_.end) return;
  // A new position alone can wait for the next timeout.
  has_news_ |= !arrivals.events.empty() || arrivals.end || (arrivals.quiet && !waiting_.quiet) ||
               arrivals.in_range;
  waiting_.events.Append(arrivals.events);
  waiting_.changes.Append(arrivals.changes);
  waiting_.position = std::max(waiting_.position, arrivals.position);
  waiting_.quiet = arrivals.quiet;
  waiting_.in_range = arrivals.in_range;
  waiting_.end = arrivals.end;
  if (!has_news_) return;
  lock.unlock();
  arrived_.notify_one();
}

Arrivals Inbox::Take(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  taker_waits_ = true;
  arrived_.wait_for(lock, absl::ToChronoMicroseconds(timeout), [&] { return has_news_; });
  taker_waits_ = false;
  has_news_ = false;
  return std::exchange(waiting_, {.position = waiting_.position,
                                  .quiet = waiting_.quiet,
                                  .in_range = waiting_.in_range,
                                  .end = waiting_.end});
}

bool Inbox::IsIdle() {
  const std::scoped_lock lock(mutex_);
  return taker_waits_ && !has_news_;
}

}  // namespace pgbarge::cdc
