// Retries a failed write with more and more conflict handling, until it succeeds or one change is
// found to fail.
#ifndef PGBARGE_LIB_APPLY_CONFLICT_RETRY_H_
#define PGBARGE_LIB_APPLY_CONFLICT_RETRY_H_

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/types/span.h"
#include "lib/apply/executor.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Writes a buffer of operations under a savepoint. A conflict is an INSERT whose key exists, or an
// UPDATE or DELETE whose row is missing. After a failure, this rolls back to the savepoint and goes
// to the next of these levels, each of which takes a fixed number of round trips:
//   1. The operations are merged into multi-row statements that assume that there is no conflict.
//   2. A read-only query, the probe, finds the rows in conflict in every table. Only those get the
//      statements that record a conflict and follow --on-conflict.
//   3. In a table that still fails, each operation gets its own statements.
//   4. Every operation gets its own statements, in source order. A failure here is final.
// Level 4 also follows five failed attempts. A table that was recently in conflict starts at level
// 2, so that it does not cause the other tables to be written twice.
class ConflictRetry {
 public:
  static constexpr const char* kSavepoint = "pgbarge";

  ConflictRetry(pg::Connection& target, Executor& executor)
      : target_(target), executor_(executor) {}

  // Writes `operations`. Savepoint kSavepoint must be set, or queued with Sender::SendFirst(),
  // and it stays set. If the target rejects a change at level 4, this rolls back to the savepoint,
  // and the status tells the operator why. Any other error, such as a lost connection, is returned
  // at once and without a rollback.
  Executor::Outcome Write(absl::Span<Operation> operations);

  // Whether any table was in conflict in the last few buffers.
  bool expects_conflicts() const { return !recent_conflicts_.empty(); }
  // Returns how many buffers had to be written again since the last call.
  uint64_t TakeRepeats() { return std::exchange(repeats_, 0); }

 private:
  // Writes at levels 1 to 3. Unless `probe_all`, it probes only the tables recently in conflict.
  Executor::Outcome Attempt(absl::Span<Operation> operations, bool probe_all);
  // Moves the table of `failed_change` to the next level. False if only level 4 is left.
  bool Escalate(const Operation& failed_change);
  Executor::Outcome WriteInSourceOrder(absl::Span<const Operation> operations);
  absl::Status Undo();

  pg::Connection& target_;
  Executor& executor_;
  uint64_t repeats_ = 0;

  // By target table OID: for how many buffers, counting the current one, the table is probed.
  absl::flat_hash_map<Oid, int> recent_conflicts_;
  // The OIDs of the target tables that are at level 3 in the current buffer.
  absl::flat_hash_set<Oid> one_at_a_time_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_CONFLICT_RETRY_H_
