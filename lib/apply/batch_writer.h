#ifndef PGBARGE_LIB_APPLY_BATCH_WRITER_H_
#define PGBARGE_LIB_APPLY_BATCH_WRITER_H_

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "lib/apply/conflict_retry.h"
#include "lib/apply/executor.h"
#include "lib/apply/insert_run.h"
#include "lib/apply/lock_budget.h"
#include "lib/apply/plan/plan_cache.h"
#include "lib/apply/plan/sync_filter.h"
#include "lib/apply/stats.h"
#include "lib/base/byte_size.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Writes changes in one target transaction at a time, a buffer's worth at once. A long run of
// inserts passes the buffer by, and leaves a COPY open on the connection.
//
// After any error but an interruption, call Restart() before anything else.
class Writer {
 public:
  enum class Mode {
    // Most conflicts are dealt with in passing. Some only fail the transaction, and do not tell
    // which change is to blame: in an early part, at a deferrable constraint, in a long run of
    // inserts, and far into a long transaction.
    kFast,
    // A failure is a real one.
    kCareful,
  };

  Writer(pg::Connection& source, pg::Connection& target, const Policy& policy, bool binary,
         size_t buffer_bytes, const SyncFilter& filter);

  // `commit_lsn` is 0/0 for an early part, which fails at anything that depends on commit order.
  absl::Status Add(const cdc::Changes& changes, std::optional<Lsn> commit_lsn);
  // Only records what the transaction would have changed.
  absl::Status Skip(const cdc::Changes& changes, Lsn commit_lsn);
  // Writes what is buffered, and makes sure that the transaction could commit.
  absl::Status Drain();
  // Lets others use the connection, within the transaction.
  absl::Status FreeConnection() { return executor_.CloseCopy(); }
  // After a Drain(): runs `last`, and commits if `judge` accepts its result. Adds what it committed
  // to `stats`. Aborted if a table has been altered on the target.
  absl::Status Commit(pg::Request last, absl::FunctionRef<absl::Status(const pg::Result&)> judge,
                      Stats& stats);
  // Rolls back, and forgets all that it knew of the target. `mode` holds until the next commit.
  absl::Status Restart(Mode mode);

  // How many changes it has been given, ever, that may keep others from being merged.
  size_t merge_obstacles() const { return merge_obstacles_; }
  LockBudget& locks() { return locks_; }
  // After an error in careful mode: the source transaction to blame.
  Lsn blamed() const { return blamed_; }

 private:
  struct TargetTransaction {
    Mode mode = Mode::kFast;
    bool is_retry = false;
    bool is_open = false;
    bool has_early_part = false;
    bool is_tracking = false;  // The table for deferrable.h is there.
    int savepoints = 0;
    Stats stats;
    uint64_t bytes = 0;
    uint64_t next_check_bytes = 64 * kMiB;        // More than an ordinary batch has.
    absl::flat_hash_set<const TablePlan*> plans;  // That it has written by.
    // Those that CheckForNewOwnerCode() has seen.
    absl::flat_hash_set<const TablePlan*> checked_plans;

    // What the next end of a source transaction has to do.
    bool owes_deferred_triggers = false;
    std::vector<const TablePlan*> unsettled;
  };

  absl::StatusOr<Operation> ToOperation(const cdc::Change& change, Lsn commit_lsn);
  // Leaves a COPY open if `change` is to go there.
  absl::Status ChooseCopy(const cdc::Change& change);
  absl::Status Buffer(Operation operation);
  absl::Status Flush();
  absl::Status Prepare(Operation& operation);
  void EndSourceTransaction(Operation& end);
  Executor::Outcome WriteBuffer();
  void Begin();
  std::vector<const TablePlan*> PlansToCheck() const;
  absl::Status CheckPlansAhead();
  absl::Status CheckForNewOwnerCode(std::vector<const TablePlan*> plans);
  absl::Status CountLocks(const cdc::Change& change);
  void ClearBuffer();

  pg::Connection& target_;
  const SyncFilter& filter_;
  Policy policy_;
  Planner planner_;
  Executor executor_;
  Fallback fallback_;

  TargetTransaction transaction_;
  Lsn blamed_;
  size_t merge_obstacles_ = 0;
  InsertRun run_;
  LockBudget locks_;

  size_t buffer_bytes_;
  size_t bytes_used_ = 0;  // With an allowance for all that writing an operation takes.
  std::vector<Operation> operations_;
  std::deque<Barrier> barriers_;
  std::unique_ptr<char[]> rows_;  // NOLINT(*-avoid-c-arrays): left untouched until it is needed.
  size_t rows_used_ = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_BATCH_WRITER_H_
