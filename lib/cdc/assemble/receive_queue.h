// The queue from the receiver thread, which reads the slot, to the caller's thread, which assembles
// transactions for the sink.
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

// Describes the next `change_bytes` of the spooled changes. Events are spooled as well, so a
// backlog of any number of transactions stays within the memory limit.
struct Event {
  enum class Kind : uint32_t {
    kTransaction,    // A whole transaction.
    kStreamChanges,  // Changes of `subxid`, within the streamed transaction `xid`.
    kStreamCommit,
    kStreamAbort,  // A rollback of `subxid`, which is `xid` for the whole transaction.
    kRestart,      // Decoding starts again: unfinished transactions are sent again in full.
  };

  Kind kind = Kind::kTransaction;
  uint32_t xid = 0;
  uint32_t subxid = 0;
  bool has_schema_records = false;
  uint64_t change_bytes = 0;
  proto::Commit commit;
};

// Spooled pgoutput messages, and the state of the receiver when it enqueued them.
struct MessageBatch {
  spool::Range events;
  spool::Range changes;       // May include changes whose event has not been enqueued yet.
  Lsn position;               // Every commit that ends at or before this LSN has been enqueued.
  bool quiet = true;          // The source is not sending at full speed.
  bool in_sql_range = false;  // The batch is from SQL decoding, so a kRestart event will follow.
  // Set once nothing more will arrive: OK at the end LSN, and otherwise the error that stopped the
  // receiver.
  std::optional<absl::Status> end;
};

class ReceiveQueue {
 public:
  ReceiveQueue(Lsn start, Lsn durable)
      : waiting_{.position = start}, delivered_(start), durable_(durable) {}

  // Enqueues `batch`, without waiting for the assembler. Does nothing after a batch with `end`.
  void Put(const MessageBatch& batch);
  // Removes all enqueued batches and returns them as one. Waits up to `timeout` if there is nothing
  // to process.
  MessageBatch Take(absl::Duration timeout);
  // Whether Take() would return events at once.
  bool HasEvents();
  // Whether the assembler has processed all batches, and is waiting in Take().
  bool IsIdle();

  // The LSN up to which the sink has been given transactions.
  Lsn delivered() const { return delivered_; }
  void set_delivered(Lsn position) { delivered_.store(position, std::memory_order_relaxed); }

  // The LSN that the sink has made durable. No later LSN may be confirmed to the source.
  Lsn durable() const { return durable_; }
  void set_durable(Lsn position) { durable_ = position; }

 private:
  Mutex mutex_;
  std::condition_variable arrived_;
  MessageBatch waiting_ ABSL_GUARDED_BY(mutex_);
  bool should_wake_ ABSL_GUARDED_BY(mutex_) = false;
  bool assembler_waits_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<Lsn> delivered_;
  std::atomic<Lsn> durable_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_ASSEMBLE_RECEIVE_QUEUE_H_
