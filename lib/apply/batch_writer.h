// Buffers the changes of one target transaction, writes them, and commits it.
#ifndef PGBARGE_LIB_APPLY_BATCH_WRITER_H_
#define PGBARGE_LIB_APPLY_BATCH_WRITER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "lib/apply/change_buffer.h"
#include "lib/apply/commit_checks.h"
#include "lib/apply/conflict_retry.h"
#include "lib/apply/deferred_work.h"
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

struct WriterOptions {
  Policy policy;
  bool binary = true;  // Whether the stream sends values in binary.
  size_t buffer_bytes = 0;
  ReadAheadOptions read_ahead;
  SchemaChanges* schema_changes = nullptr;  // Required if it is given capture's records.
};

// Writes changes to the target, in one target transaction at a time. Changes are collected in a
// buffer, and each full buffer is merged and written at once. A long run of inserts bypasses the
// buffer and goes into a COPY. The target may still be at work when a call returns, so an error may
// come from any later call.
//
// After any error but an interruption, call Restart() before anything else.
class BatchWriter {
 public:
  enum class Mode {
    // The normal mode, in which a conflict fails the whole transaction without identifying the
    // change. For a while after one, most conflicts are resolved under a savepoint instead.
    kFast,
    // The mode for replaying a failed batch. An error means that the target really rejects the
    // source transaction at failed_lsn().
    kCareful,
    // The mode of one among several writers. Any conflict fails the transaction, and so does a
    // wait of more than a moment for a lock, which another of them may hold.
    kShare,
  };

  BatchWriter(pg::SharedConnection& source, pg::Connection& target, const SyncFilter& filter,
              const WriterOptions& options);

  // Adds the changes of one source transaction. `commit_lsn` is empty for a chunk of an early
  // transaction, which has not committed yet. A change that depends on commit order then fails with
  // Retry::kInCommitOrder.
  absl::Status Add(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                   bool skips_schema_changes = false);
  // Skips a source transaction, and records in pgbarge.conflicts what it would have changed.
  absl::Status Skip(const cdc::Changes& changes, Lsn commit_lsn);
  // Writes the buffered changes, and checks deferrable constraints.
  absl::Status Drain();
  // Waits until the connection can run other statements in the same transaction.
  absl::Status FreeConnection();
  // Sends `requests`, and a check that fails with Retry::kWithNewPlans if DDL has altered a written
  // table on the target. Call Drain() first.
  absl::Status SendChecks(std::vector<pg::Request> requests);
  // As SendChecks(), and then commits. The next transaction can begin at once: `on_committed` gets
  // this one's counts within a later call, such as FreeConnection(). With `is_durable`, it and all
  // before it would then survive a crash.
  absl::Status SendCommit(std::vector<pg::Request> requests, bool is_durable,
                          std::function<void(const Stats&)> on_committed);
  // Rolls back, and drops all table plans and prepared statements. `mode` applies until the next
  // commit.
  absl::Status Restart(Mode mode);

  // Makes the next transaction one of Mode::kShare.
  void StartShare() { transaction_.mode = Mode::kShare; }

  // Call it after a conflict, as more are likely to follow.
  void BeWary();
  bool is_wary() const { return MonotonicNow() < wary_until_; }

  // The running count of changes that may need a step of their own, and so keep the changes before
  // and after them from being merged.
  size_t merge_obstacles() const { return merge_obstacles_; }
  // Whether the transaction has updated so many rows of a table with several indexes that it should
  // end. Only after that can the target reuse their space for heap-only updates.
  bool has_many_updates() const { return transaction_.has_many_updates; }
  bool has_schema_changes() const { return transaction_.has_schema_changes; }

  LockBudget& locks() { return locks_; }
  PlanCache& plans() { return plan_cache_; }
  pg::Connection& connection() { return target_; }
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
    int savepoints = 0;
    bool is_in_savepoint = false;
    Stats stats;
    uint64_t bytes = 0;
    uint64_t next_check_bytes = 64 * kMiB;        // More than an ordinary batch has.
    absl::flat_hash_set<const TablePlan*> plans;  // Of the tables written so far.
    // The plans that CheckBeforeFirstWrite() has checked.
    absl::flat_hash_set<const TablePlan*> checked_plans;
    absl::flat_hash_map<const TablePlan*, int64_t> updates;  // In tables with several indexes.
    bool has_many_updates = false;
    DeferredWork deferred;
  };

  absl::StatusOr<Operation> ToOperation(const cdc::Change& change, Lsn commit_lsn);
  absl::Status AddRecord(const cdc::Change& insert, std::optional<Lsn> commit_lsn, bool skips);
  absl::Status FinishRecord();
  // Starts or ends the Sender's run, so that it has one exactly if `change` is to be part of it.
  absl::Status ChooseCopy(const cdc::Change& change);
  absl::Status Buffer(Operation operation);
  absl::Status Flush();
  absl::Status Prepare(Operation& operation);
  Executor::Outcome WriteBuffer();
  void CountUpdate(const TablePlan& plan);
  void Begin();
  std::vector<const TablePlan*> PlansToCheck() const;
  absl::Status CheckPlansAhead();
  absl::Status CheckBeforeFirstWrite(std::vector<const TablePlan*> plans);
  absl::Status CountLocks(const cdc::Change& change);

  pg::Connection& target_;
  const SyncFilter& filter_;
  SchemaChanges* schema_changes_;
  Policy policy_;
  Sender sender_;
  ReadAhead read_ahead_;
  PlanCache plan_cache_;
  CommitChecks commit_checks_;
  Executor executor_;
  ConflictRetry conflict_retry_;

  TargetTransaction transaction_;
  bool has_uncommitted_records_ = false;
  Lsn failed_lsn_;
  size_t merge_obstacles_ = 0;
  absl::Time wary_until_ = absl::InfinitePast();
  InsertRun run_;
  absl::Time run_deadline_ = absl::InfiniteFuture();
  LockBudget locks_;
  ChangeBuffer buffer_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_BATCH_WRITER_H_
