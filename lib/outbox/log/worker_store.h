#ifndef PGBARGE_LIB_OUTBOX_LOG_WORKER_STORE_H_
#define PGBARGE_LIB_OUTBOX_LOG_WORKER_STORE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/outbox/db/connection.h"
#include "lib/outbox/log/attempt.h"
#include "lib/outbox/log/cursor.h"
#include "lib/outbox/log/read_statements.h"

namespace pgbarge::outbox {

// One worker's dealings with schema pgbarge_outbox, each in one round trip.
//
// After Unavailable, nothing that the worker remembers can be trusted: it may have been taken over,
// or the server may have lost its last commits. It starts afresh with Enlist().
class Store {
 public:
  Store(const Endpoint& endpoint, const Subscription& subscription, absl::Duration lease,
        const std::stop_token& give_up);

  // Becomes a new worker, without lanes. The first time, it creates the subscription if need be.
  absl::Status Enlist();
  // Empty before that.
  const std::string& worker() const { return worker_; }
  // Frees its lanes, as of its last checkpoint.
  absl::Status Retire();

  // Extends the lease, and returns how many lanes are this worker's share.
  absl::StatusOr<int> Renew();
  // Takes all lanes that are free.
  absl::StatusOr<std::vector<Share>> Claim();
  // `kept` and `released` together have all its lanes. Returns the transaction's xid.
  absl::StatusOr<int64_t> Checkpoint(const std::vector<Share>& kept,
                                     const std::vector<Share>& released, const Changes& changes);

  // Both return a bounded number of events, and stop after the one that reaches `bytes`.
  absl::StatusOr<Page> ReadLog(const IdSet& unread, Lanes lanes, size_t bytes, Horizon horizon,
                               std::function<void()> meanwhile);
  absl::StatusOr<std::vector<Delivery>> LoadParked(Lanes lanes, size_t bytes,
                                                   const std::vector<std::string>& busy_strands);

  // As of all workers' last checkpoints.
  absl::StatusOr<bool> IsDrained();
  // Turns the ring if it is time, and removes some expired dedupe keys.
  absl::Status Tidy();

 private:
  absl::StatusOr<std::vector<Rows>> Transact(std::vector<Call> calls);
  std::string Storable(absl::string_view error);

  const Subscription& subscription_;
  const std::string lease_;
  Session session_;
  std::string worker_;
  std::vector<int64_t> rows_;  // Its rows in pgbarge_outbox.progress.
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_WORKER_STORE_H_
