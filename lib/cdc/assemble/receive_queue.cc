#include "lib/cdc/assemble/receive_queue.h"

#include <utility>

namespace pgbarge::cdc {

void ReceiveQueue::Put(const MessageBatch& batch) {
  MutexLock lock(mutex_);
  if (waiting_.end) return;
  // A new position alone can wait for the next timeout.
  has_news_ |=
      !batch.events.empty() || batch.end || (batch.quiet && !waiting_.quiet) || batch.in_range;
  waiting_.events.Append(batch.events);
  waiting_.changes.Append(batch.changes);
  waiting_.position = std::max(waiting_.position, batch.position);
  waiting_.quiet = batch.quiet;
  waiting_.in_range = batch.in_range;
  waiting_.end = batch.end;
  if (!has_news_) return;
  lock.unlock();
  arrived_.notify_one();
}

MessageBatch ReceiveQueue::Take(absl::Duration timeout) {
  MutexLock lock(mutex_);
  taker_waits_ = true;
  arrived_.wait_for(lock, absl::ToChronoMicroseconds(timeout),
                    [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return has_news_; });
  taker_waits_ = false;
  has_news_ = false;
  return std::exchange(waiting_, {.position = waiting_.position,
                                  .quiet = waiting_.quiet,
                                  .in_range = waiting_.in_range,
                                  .end = waiting_.end});
}

bool ReceiveQueue::IsIdle() {
  const MutexLock lock(mutex_);
  return taker_waits_ && !has_news_;
}

}  // namespace pgbarge::cdc
