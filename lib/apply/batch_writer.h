// Buffers the changes of one target transaction, writes them, and commits it.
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
#include "lib/apply/schema_changes.h"
#include "lib/apply/stats.h"
#include "lib/base/byte_size.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Writes changes to the target, in one target transaction at a time. Changes are collected in a
// buffer, and each full buffer is merged and written at once. A long run of inserts bypasses the
// buffer and goes into a COPY, which stays open on the connection between calls.
//
// After any error but an interruption, call Restart() before anything else.
class BatchWriter {
 public:
  enum class Mode {
    // The normal mode. Most conflicts are resolved under a savepoint. A few fail the whole
    // transaction without identifying the change: those in an early transaction, at a deferrable
    // constraint, in an open COPY, or after the transaction has used up its savepoints.
    kFast,
    // The mode for replaying a failed batch. An error means that the target really rejects the
    // source transaction at failed_lsn().
    kCareful,
  };

  BatchWriter(pg::SharedConnection& source, pg::Connection& target, const Policy& policy,
              bool binary, size_t buffer_bytes, const SyncFilter& filter,
              SchemaChanges* schema_changes = nullptr);

  // Adds the changes of one source transaction. `commit_lsn` is empty for a chunk of an early
  // transaction, which has not committed yet. A change that depends on commit order then fails with
  // Retry::kInCommitOrder.
  absl::Status Add(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                   bool skips_schema_changes = false);
  // Skips a source transaction, and records in pgbarge.conflicts what it would have changed.
  absl::Status Skip(const cdc::Changes& changes, Lsn commit_lsn);
  // Writes the buffered changes, and checks deferrable constraints.
  absl::Status Drain();
  // Ends any open COPY, so that the connection can run other statements in the same transaction.
  absl::Status FreeConnection() { return executor_.CloseCopy(); }
  // Runs `last`, and commits if `accept` returns OK for its result. Call Drain() first. Adds what
  // was committed to `stats`. Fails with Retry::kWithNewPlans if DDL has altered a written table on
  // the target.
  absl::Status Commit(pg::Request last, absl::FunctionRef<absl::Status(const pg::Result&)> accept,
                      Stats& stats);
  // Rolls back, and drops all table plans and prepared statements. `mode` applies until the next
  // commit.
  absl::Status Restart(Mode mode);

  // The running count of changes that may need a step of their own, and so keep the changes before
  // and after them from being merged.
  size_t merge_obstacles() const { return merge_obstacles_; }
  bool has_schema_changes() const { return transaction_.has_schema_changes; }

  LockBudget& locks() { return locks_; }
  // After an error in Mode::kCareful, the commit LSN of the source transaction that failed.
  Lsn failed_lsn() const { return failed_lsn_; }

 private:
  struct TargetTransaction {
    Mode mode = Mode::kFast;
    bool is_retry = false;
    bool is_open = false;
    bool has_early_part = false;
    bool has_schema_changes = false;
    bool is_after_record = false;  // No row change has come since a record.
    bool is_tracking = false;  // Whether the tracking table of sql/deferrable.h has been created.
    int savepoints = 0;
    bool is_in_savepoint = false;
    Stats stats;
    uint64_t bytes = 0;
    uint64_t next_check_bytes = 64 * kMiB;        // More than an ordinary batch has.
    absl::flat_hash_set<const TablePlan*> plans;  // Of the tables written so far.
    // The plans that CheckForNewOwnerCode() has checked.
    absl::flat_hash_set<const TablePlan*> checked_plans;

    // The work that is due at the end of the current source transaction.
    bool owes_deferred_triggers = false;
    std::vector<const TablePlan*> unchecked_tables;
  };

  absl::StatusOr<Operation> ToOperation(const cdc::Change& change, Lsn commit_lsn);
  absl::Status AddRecord(const cdc::Change& insert, std::optional<Lsn> commit_lsn, bool skips);
  absl::Status FinishRecord();
  // Opens or closes the COPY, so that one is open exactly if `change` is to be sent through it.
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
  SchemaChanges* schema_changes_;
  Policy policy_;
  PlanCache plan_cache_;
  Executor executor_;
  ConflictRetry conflict_retry_;

  TargetTransaction transaction_;
  Lsn failed_lsn_;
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
