#include "lib/cdc/assemble/receive_queue.h"

#include <utility>

namespace pgbarge::cdc {

void ReceiveQueue::Put(const MessageBatch& batch) {
  MutexLock lock(mutex_);
  if (waiting_.end) return;
  // A batch that only advances the LSN does not wake the assembler, which sees it at its next
  // timeout.
  should_wake_ |=
      !batch.events.empty() || batch.end || (batch.quiet && !waiting_.quiet) || batch.in_sql_range;
  waiting_.events.Append(batch.events);
  waiting_.changes.Append(batch.changes);
  waiting_.position = std::max(waiting_.position, batch.position);
  waiting_.quiet = batch.quiet;
  waiting_.in_sql_range = batch.in_sql_range;
  waiting_.end = batch.end;
  if (!should_wake_) return;
  lock.unlock();
  arrived_.notify_one();
}

MessageBatch ReceiveQueue::Take(absl::Duration timeout) {
  MutexLock lock(mutex_);
  assembler_waits_ = true;
  arrived_.wait_for(lock, absl::ToChronoMicroseconds(timeout),
                    [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return should_wake_; });
  assembler_waits_ = false;
  should_wake_ = false;
  return std::exchange(waiting_, {.position = waiting_.position,
                                  .quiet = waiting_.quiet,
                                  .in_sql_range = waiting_.in_sql_range,
                                  .end = waiting_.end});
}

bool ReceiveQueue::HasEvents() {
  const MutexLock lock(mutex_);
  return !waiting_.events.empty();
}

bool ReceiveQueue::IsIdle() {
  const MutexLock lock(mutex_);
  return assembler_waits_ && !should_wake_;
}

}  // namespace pgbarge::cdc
