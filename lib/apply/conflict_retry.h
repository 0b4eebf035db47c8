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

// Writes a buffer of operations merged, and where that fails, narrows down to the rows to blame.
//
// Each attempt takes a fixed number of round trips, however many rows are in conflict:
//   1. All is merged.
//   2. A probe finds the rows in conflict. Their operations are resolved, and all others merged.
//   3. A table that still fails has each of its operations resolved alone.
//   4. All operations are resolved alone, in source order. A failure here is a real one.
// A table that has just needed a probe starts at 2, so that others are not written twice for it.
class Fallback {
 public:
  static constexpr const char* kSavepoint = "pgbarge";

  Fallback(pg::Connection& target, Executor& executor) : target_(target), executor_(executor) {}

  // Savepoint kSavepoint must be set, or be sent first by the executor, and it stays set. If there
  // is a culprit, the status tells the operator why the target rejects it.
  Executor::Outcome Write(absl::Span<Operation> operations);

  bool expects_conflicts() const { return !wary_.empty(); }
  // How many buffers it has had to write again since the last call.
  uint64_t TakeRepeats() { return std::exchange(repeats_, 0); }

 private:
  Executor::Outcome Attempt(absl::Span<Operation> operations, bool probe_all);
  // False if nothing short of source order is left to try.
  bool Escalate(const Operation& culprit);
  Executor::Outcome WriteInSourceOrder(absl::Span<const Operation> operations);
  absl::Status Undo();

  pg::Connection& target_;
  Executor& executor_;
  uint64_t repeats_ = 0;

  // Both by the target's OID.
  absl::flat_hash_map<Oid, int> wary_;  // For how many more buffers it is probed first.
  absl::flat_hash_set<Oid> alone_;      // In this buffer.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_CONFLICT_RETRY_H_
