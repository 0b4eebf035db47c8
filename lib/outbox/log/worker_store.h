// The SQL that a dispatcher's worker runs: its lease, its checkpoints, and its reads.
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

// One worker's reads and writes in schema pgbarge_outbox. Each takes one round trip.
//
// After an Unavailable error, nothing that the worker remembers can be trusted: another may have
// taken over its lanes, or the server may have lost its last commits. It must start again with
// Register().
class WorkerStore {
 public:
  WorkerStore(const Endpoint& endpoint, const Subscription& subscription, absl::Duration lease,
              const std::stop_token& give_up);

  // Registers as a new worker, without lanes, in place of any earlier registration. Creates the
  // subscription if need be.
  absl::Status Register();
  // The worker's id. Empty before the first Register().
  const std::string& worker() const { return worker_; }
  // Ends the registration, and frees the worker's lanes as of its last checkpoint.
  absl::Status Deregister();

  // Extends the lease, and returns how many lanes are this worker's share.
  absl::StatusOr<int> Renew();
  // Takes all lanes that are free.
  absl::StatusOr<std::vector<LaneProgress>> Claim();
  // Saves the worker's progress and `changes`, and frees the `released` lanes. `kept` and
  // `released` together must have all its lanes. Returns the transaction's xid.
  absl::StatusOr<int64_t> Checkpoint(const std::vector<LaneProgress>& kept,
                                     const std::vector<LaneProgress>& released,
                                     const Changes& changes);

  // Gives dead events a fresh set of attempts.
  absl::Status Redrive(const std::vector<int64_t>& ids);

  // ReadLog() and LoadParked() return a bounded number of events, and stop after the one that
  // reaches `bytes`.
  absl::StatusOr<Page> ReadLog(const IdSet& unread, Lanes lanes, size_t bytes, Horizon horizon,
                               std::function<void()> meanwhile);
  absl::StatusOr<std::vector<Attempt>> LoadParked(Lanes lanes, size_t bytes,
                                                  const std::vector<std::string>& busy_queues);

  // Whether the subscription has no event left to handle, as of all workers' last checkpoints.
  absl::StatusOr<bool> IsDrained();
  // Truncates the log's oldest partition if its time has come, and deletes some expired dedupe
  // keys.
  absl::Status RemoveOldEvents();

 private:
  absl::StatusOr<std::vector<Rows>> Transact(std::vector<Statement> statements);
  std::string Storable(absl::string_view error);

  const Subscription& subscription_;
  const std::string lease_;
  Connection connection_;
  std::string worker_;
  std::string patterns_;
  std::vector<int64_t> rows_;  // Its rows in pgbarge_outbox.progress.
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_WORKER_STORE_H_
