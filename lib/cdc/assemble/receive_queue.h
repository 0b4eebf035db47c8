// What passes between the intake thread and the delivery thread.
#ifndef PGBARGE_LIB_CDC_ASSEMBLE_RECEIVE_QUEUE_H_
#define PGBARGE_LIB_CDC_ASSEMBLE_RECEIVE_QUEUE_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "lib/base/mutex.h"
#include "lib/spool/range.h"
#include "proto_decode/pgoutput.h"

namespace pgbarge::cdc {

// Says what the next `change_bytes` of the spooled changes are. Events are spooled as well, so a
// backlog of any number of transactions stays within the memory limit.
struct Event {
  enum class Kind : uint32_t {
    kTransaction,    // A whole transaction.
    kStreamChanges,  // Changes of `subxid`, within the streamed transaction `xid`.
    kStreamCommit,
    kStreamAbort,  // Of `subxid`, which is `xid` for the whole transaction.
    kRestart,      // Unfinished transactions are void, and will come again from their start.
  };

  Kind kind = Kind::kTransaction;
  uint32_t xid = 0;
  uint32_t subxid = 0;
  uint64_t change_bytes = 0;
  proto::Commit commit;
};

struct MessageBatch {
  spool::Range events;
  spool::Range changes;   // May run ahead of the events.
  Lsn position;           // No commit that ends at or before this is still to come.
  bool quiet = true;      // The source is not sending at full speed.
  bool in_range = false;  // A restart is about to come.
  // Set once nothing more will arrive: OK at the end position, and else the reason.
  std::optional<absl::Status> end;
};

class ReceiveQueue {
 public:
  ReceiveQueue(Lsn start, Lsn durable)
      : waiting_{.position = start}, delivered_(start), durable_(durable) {}

  // Never waits for the other thread's work. Does nothing after an `end`.
  void Put(const MessageBatch& batch);
  // Takes all that was put. If there is no news, waits up to `timeout` for some.
  MessageBatch Take(absl::Duration timeout);
  // Whether all that was put has been dealt with, and the taker is waiting for more.
  bool IsIdle();

  // How far the sink has been given transactions.
  Lsn delivered() const { return delivered_; }
  void set_delivered(Lsn position) { delivered_.store(position, std::memory_order_relaxed); }

  // What the sink has made durable, and so the most that may be confirmed to the source.
  Lsn durable() const { return durable_; }
  void set_durable(Lsn position) { durable_ = position; }

 private:
  Mutex mutex_;
  std::condition_variable arrived_;
  MessageBatch waiting_ ABSL_GUARDED_BY(mutex_);
  bool has_news_ ABSL_GUARDED_BY(mutex_) = false;
  bool taker_waits_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<Lsn> delivered_;
  std::atomic<Lsn> durable_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_RECEIVE_QUEUE_H_
