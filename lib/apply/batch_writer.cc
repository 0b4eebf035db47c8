#include "lib/apply/batch_writer.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "lib/apply/error_messages.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/apply/sql/fragments.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/state/conflicts.h"

namespace pgbarge::apply {
namespace {

// The memory that an operation takes, with its Row and its entry in a Step.
constexpr size_t kOperationOverhead = sizeof(Operation) + 48;
// A NULL takes one byte in the stream, and four in an array.
constexpr size_t kColumnOverhead = 3;

// More than 64 subtransactions in one transaction would slow down the snapshots of the target's
// other sessions.
constexpr int kMaxRoutineSavepoints = 32;

// An early row can arrive before the commit that frees its key, so two rows may share a key for a
// while. A unique index reports that, and whole-row matching is not misled by it.
bool CouldMatchTheWrongRow(const Operation& operation) {
  return operation.needs_old_row() && !operation.plan->key_is_unique &&
         !operation.plan->matches_whole_rows;
}

void CountSkipped(const cdc::Change& change,
                  std::map<catalog::TableName, state::SkippedChanges>& tables) {
  switch (change.kind) {
    case cdc::Change::Kind::kInsert:
      ++tables[NameOf(*change.table)].inserts;
      break;
    case cdc::Change::Kind::kUpdate:
      ++tables[NameOf(*change.table)].updates;
      break;
    case cdc::Change::Kind::kDelete:
      ++tables[NameOf(*change.table)].deletes;
      break;
    case cdc::Change::Kind::kTruncate:
      for (const cdc::Table* table : change.truncated) ++tables[NameOf(*table)].truncates;
      break;
    case cdc::Change::Kind::kMessage:
      break;
  }
}

}  // namespace

BatchWriter::BatchWriter(pg::SharedConnection& source, pg::Connection& target, const Policy& policy,
                         bool binary, size_t buffer_bytes, const SyncFilter& filter,
                         SchemaChanges* schema_changes)
    : target_(target),
      filter_(filter),
      schema_changes_(schema_changes),
      policy_(policy),
      plan_cache_(source, target, binary, policy, filter),
      executor_(target, policy),
      conflict_retry_(target, executor_),
      run_(buffer_bytes / 8),
      locks_(policy.mapping),
      buffer_bytes_(buffer_bytes),
      rows_(new char[buffer_bytes]) {}

absl::Status BatchWriter::Add(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                              bool skips_schema_changes) {
  const Lsn lsn = commit_lsn.value_or(Lsn());
  failed_lsn_ = lsn;
  transaction_.has_early_part |= !commit_lsn.has_value();
  bool end_may_matter = false;
  RETURN_IF_ERROR(filter_.ForEach(changes, commit_lsn, [&](const cdc::Change& change) {
    if (filter_.IsRecord(change)) return AddRecord(change, commit_lsn, skips_schema_changes);
    if (transaction_.is_after_record) {
      RETURN_IF_ERROR(FinishRecord());
    }
    ++transaction_.stats.changes;
    transaction_.bytes += change.old_row.byte_size() + change.new_row.byte_size();
    if (transaction_.bytes >= transaction_.next_check_bytes) {
      RETURN_IF_ERROR(CheckPlansAhead());
    }
    RETURN_IF_ERROR(CountLocks(change));
    RETURN_IF_ERROR(ChooseCopy(change));
    ASSIGN_OR_RETURN(Operation operation, ToOperation(change, lsn));
    if (CopyEncoder* copy = executor_.open_copy()) {
      RETURN_IF_ERROR(plan_cache_.Prepare(operation));
      return copy->Add(operation.new_row);
    }
    // New tables are planned together, when the buffer is written.
    const TablePlan* plan = operation.plan;
    end_may_matter |= plan == nullptr || plan->target.has_replica_triggers || plan->tracks_rows();
    if (plan == nullptr ? operation.kind != Operation::Kind::kInsert : NeedsOwnStep(operation)) {
      ++merge_obstacles_;
    }
    return Buffer(operation);
  }));
  RETURN_IF_ERROR(FinishRecord());
  return end_may_matter ? Buffer({.kind = Operation::Kind::kBarrier, .commit_lsn = lsn})
                        : absl::OkStatus();
}

// A record is a barrier for all tables, and no plan outlives it.
absl::Status BatchWriter::AddRecord(const cdc::Change& insert, std::optional<Lsn> commit_lsn,
                                    bool skips) {
  if (transaction_.has_early_part) {
    return NeedsRetry(Retry::kInCommitOrder, "a schema change must be applied in commit order");
  }
  if (!transaction_.is_after_record) {
    RETURN_IF_ERROR(Drain());
    RETURN_IF_ERROR(CheckPlansAhead());
    Begin();
    // A new enum's later labels are usable at once only outside any subtransaction.
    if (std::exchange(transaction_.is_in_savepoint, false)) {
      executor_.SendFirst(absl::StrCat("RELEASE ", ConflictRetry::kSavepoint));
    }
    RETURN_IF_ERROR(executor_.Execute({}).status);
    transaction_.plans.clear();
    transaction_.checked_plans.clear();
    plan_cache_.Forget();
    RETURN_IF_ERROR(executor_.Forget());
  }
  transaction_.has_schema_changes = transaction_.is_after_record = true;
  return schema_changes_->Apply(insert, *commit_lsn, skips);
}

absl::Status BatchWriter::FinishRecord() {
  return std::exchange(transaction_.is_after_record, false) ? schema_changes_->FinishRecord()
                                                            : absl::OkStatus();
}

absl::Status BatchWriter::CountLocks(const cdc::Change& change) {
  if (change.table != nullptr) locks_.RecordTable(change.table);
  for (const cdc::Table* table : change.truncated) locks_.RecordTable(table);
  if (!locks_.must_read()) return absl::OkStatus();
  RETURN_IF_ERROR(executor_.CloseCopy());
  return locks_.Read(target_);
}

absl::Status BatchWriter::Skip(const cdc::Changes& changes, Lsn commit_lsn) {
  failed_lsn_ = commit_lsn;
  std::map<catalog::TableName, state::SkippedChanges> tables;
  RETURN_IF_ERROR(filter_.ForEach(changes, commit_lsn, [&](const cdc::Change& change) {
    if (filter_.IsRecord(change)) return AddRecord(change, commit_lsn, /*skips=*/true);
    CountSkipped(change, tables);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(FinishRecord());
  RETURN_IF_ERROR(Flush());  // So that buffering does not clear the barrier.
  const auto record_sql = [&](const auto& entry) {
    return state::RecordSkipSql(policy_.slot, policy_.mapping.TargetTable(entry.first), commit_lsn,
                                entry.second);
  };
  barriers_.push_back({.statements = Collect(tables, record_sql),
                       .description = "the record of a skipped transaction"});
  return Buffer(
      {.kind = Operation::Kind::kBarrier, .barrier = &barriers_.back(), .commit_lsn = commit_lsn});
}

absl::StatusOr<Operation> BatchWriter::ToOperation(const cdc::Change& change, Lsn commit_lsn) {
  const auto row_change = [&](Operation::Kind kind) {
    return Operation{.kind = kind,
                     .has_old_row = change.old_kind != proto::OldRow::kAbsent,
                     .table = change.table,
                     .plan = plan_cache_.Find(change.table),
                     .old_row = change.old_row,
                     .new_row = change.new_row,
                     .commit_lsn = commit_lsn};
  };
  switch (change.kind) {
    case cdc::Change::Kind::kInsert:
      return row_change(Operation::Kind::kInsert);
    case cdc::Change::Kind::kUpdate:
      return row_change(Operation::Kind::kUpdate);
    case cdc::Change::Kind::kDelete:
      return row_change(Operation::Kind::kDelete);
    case cdc::Change::Kind::kTruncate: {
      ASSIGN_OR_RETURN(const Barrier* barrier, plan_cache_.Truncation(change));
      return Operation{
          .kind = Operation::Kind::kBarrier, .barrier = barrier, .commit_lsn = commit_lsn};
    }
    case cdc::Change::Kind::kMessage:
      break;  // SyncFilter leaves these out.
  }
  return absl::InternalError("cannot apply a logical decoding message");
}

absl::Status BatchWriter::ChooseCopy(const cdc::Change& change) {
  if (!run_.Extend(change)) {
    RETURN_IF_ERROR(executor_.CloseCopy());
  }
  // A conflict there costs the whole transaction, as it does in an early transaction anyway.
  const auto may_risk_it = [&] {
    return transaction_.has_early_part ||
           (!transaction_.is_retry && !conflict_retry_.expects_conflicts());
  };
  if (executor_.open_copy() != nullptr || !run_.is_long() || !may_risk_it())
    return absl::OkStatus();
  const auto fits = [](const TablePlan& plan) { return plan.takes_copy() && !plan.keeps_order(); };
  const TablePlan* plan = plan_cache_.Find(change.table);
  if (plan != nullptr && !fits(*plan)) return absl::OkStatus();

  RETURN_IF_ERROR(Flush());  // Which also plans the table.
  plan = plan_cache_.Find(change.table);
  if (plan == nullptr || !fits(*plan) || !may_risk_it()) return absl::OkStatus();
  Begin();
  transaction_.plans.insert(plan);
  RETURN_IF_ERROR(CheckForNewOwnerCode({plan}));
  return executor_.OpenCopy(*plan);
}

void BatchWriter::Begin() {
  if (!std::exchange(transaction_.is_open, true)) executor_.SendFirst("BEGIN");
}

absl::Status BatchWriter::Buffer(Operation operation) {
  RETURN_IF_ERROR(executor_.CloseCopy());
  const size_t old_bytes = operation.old_row.byte_size();
  const size_t row_bytes = old_bytes + operation.new_row.byte_size();
  const size_t bytes = row_bytes + kOperationOverhead +
                       kColumnOverhead * (operation.old_row.size() + operation.new_row.size());
  if (bytes_used_ + bytes > buffer_bytes_) {
    RETURN_IF_ERROR(Flush());
  }
  if (bytes > buffer_bytes_) {
    // Too large to copy, so it is written while the change's own bytes last.
    operations_.push_back(operation);
    return Flush();
  }
  operation.old_row = operation.old_row.CopyTo(&rows_[rows_used_]);
  operation.new_row = operation.new_row.CopyTo(&rows_[rows_used_ + old_bytes]);
  rows_used_ += row_bytes;
  bytes_used_ += bytes;
  operations_.push_back(operation);
  return absl::OkStatus();
}

absl::Status BatchWriter::Drain() {
  RETURN_IF_ERROR(Flush());
  if (transaction_.unchecked_tables.empty()) return absl::OkStatus();
  const Barrier check = {.to_check = std::exchange(transaction_.unchecked_tables, {})};
  const Operation all_rows = {.kind = Operation::Kind::kBarrier, .barrier = &check};
  return executor_.Execute(Merge({&all_rows, 1}).steps).status;
}

absl::Status BatchWriter::Flush() {
  RETURN_IF_ERROR(executor_.CloseCopy());
  if (operations_.empty()) return absl::OkStatus();
  // Unless a failure points at one change, nothing in this buffer is known to be good.
  const Lsn being_added = std::exchange(failed_lsn_, operations_.front().commit_lsn);
  RETURN_IF_ERROR(plan_cache_.PlanTablesOf(operations_));
  Begin();
  const TablePlan* last_plan = nullptr;
  std::vector<const TablePlan*> new_plans;
  for (Operation& operation : operations_) {
    if (absl::Status status = Prepare(operation); !status.ok()) {
      failed_lsn_ = operation.commit_lsn;
      return status;
    }
    if (operation.barrier != nullptr) {
      absl::c_copy(operation.barrier->truncated, std::back_inserter(new_plans));
    } else if (operation.plan != nullptr && operation.plan != last_plan &&
               transaction_.plans.insert(last_plan = operation.plan).second) {
      new_plans.push_back(operation.plan);
    }
  }
  RETURN_IF_ERROR(CheckForNewOwnerCode(std::move(new_plans)));
  const Executor::Outcome outcome = WriteBuffer();
  if (outcome.failed_change != nullptr && !outcome.status.ok()) {
    failed_lsn_ = outcome.failed_change->commit_lsn;
    return WithRejectedTable(outcome.status, *outcome.failed_change);
  }
  RETURN_IF_ERROR(outcome.status);
  failed_lsn_ = being_added;
  transaction_.stats.conflicts += outcome.conflicts;
  ClearBuffer();
  return absl::OkStatus();
}

absl::Status BatchWriter::Prepare(Operation& operation) {
  bool fires_replica_triggers = false;
  if (operation.table != nullptr) {
    RETURN_IF_ERROR(plan_cache_.Prepare(operation));
    fires_replica_triggers = operation.plan->target.has_replica_triggers;
  } else if (operation.barrier != nullptr) {
    fires_replica_triggers = operation.barrier->fires_replica_triggers;
  } else {
    EndSourceTransaction(operation);
  }
  if (transaction_.has_early_part && (fires_replica_triggers || CouldMatchTheWrongRow(operation))) {
    return NeedsRetry(Retry::kInCommitOrder, "a change must be applied in commit order");
  }
  transaction_.owes_deferred_triggers |= fires_replica_triggers;

  if (operation.plan == nullptr || !operation.plan->tracks_rows() ||
      absl::c_linear_search(transaction_.unchecked_tables, operation.plan)) {
    return absl::OkStatus();
  }
  transaction_.unchecked_tables.push_back(operation.plan);
  if (!std::exchange(transaction_.is_tracking, true)) {
    for (std::string& sql : StartTrackingSql()) executor_.SendFirst(std::move(sql));
  }
  if (operation.plan->runs_as_owner) {
    executor_.SendFirst(ShareTrackingSql(operation.plan->target.owner.role));
  }
  return absl::OkStatus();
}

// Deferred triggers must fire at the end of their source transaction, and not of the batch.
// Deferrable constraints are checked there only in Mode::kCareful, to find out which transaction
// violates one.
void BatchWriter::EndSourceTransaction(Operation& end) {
  const bool checks = transaction_.mode == Mode::kCareful && !transaction_.unchecked_tables.empty();
  if (!checks && !transaction_.owes_deferred_triggers) return;
  Barrier& barrier = barriers_.emplace_back();
  if (std::exchange(transaction_.owes_deferred_triggers, false)) {
    barrier.statements = {"SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL DEFERRED"};
    barrier.description = barrier.statements.front();
  }
  if (checks) barrier.to_check = std::exchange(transaction_.unchecked_tables, {});
  end.barrier = &barrier;
  end.conflict_mode = Operation::ConflictMode::kResolve;
}

Executor::Outcome BatchWriter::WriteBuffer() {
  // A conflict in an early transaction cannot be judged: it may only be a matter of order.
  if (transaction_.has_early_part ||
      (transaction_.mode == Mode::kFast && transaction_.savepoints >= kMaxRoutineSavepoints &&
       !conflict_retry_.expects_conflicts())) {
    return executor_.Execute(Merge(operations_).steps);
  }
  ++transaction_.savepoints;
  if (std::exchange(transaction_.is_in_savepoint, true)) {
    executor_.SendFirst(absl::StrCat("RELEASE ", ConflictRetry::kSavepoint));
  }
  executor_.SendFirst(absl::StrCat("SAVEPOINT ", ConflictRetry::kSavepoint));
  return conflict_retry_.Write(absl::MakeSpan(operations_));
}

// An outdated plan need not cause an error: it may resolve a conflict at a constraint that is gone,
// or merge past a new trigger. So plans are checked before the commit. Once a table is written, our
// lock keeps such DDL out.
std::vector<const TablePlan*> BatchWriter::PlansToCheck() const {
  // A replay has just made new plans, and must get through even if a trigger alters tables.
  if (transaction_.mode == Mode::kCareful) return {};
  return {transaction_.plans.begin(), transaction_.plans.end()};
}

// Checks the plans in the middle of a huge transaction, so that it is not written in full before
// the commit finds one outdated.
absl::Status BatchWriter::CheckPlansAhead() {
  transaction_.next_check_bytes = std::max(transaction_.next_check_bytes, 2 * transaction_.bytes);
  RETURN_IF_ERROR(Flush());
  const std::vector<const TablePlan*> plans = PlansToCheck();
  if (plans.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto results, target_.QueryAll({PlanCache::ValidityRequest(plans)}));
  return PlanCache::CheckValid(plans, results[0]);
}

// The check at the commit is too late for code that an owner has just added, which would have run
// with our rights by then. So such a table is locked and checked before it is first written.
absl::Status BatchWriter::CheckForNewOwnerCode(std::vector<const TablePlan*> plans) {
  std::erase_if(plans, [&](const TablePlan* plan) {
    return plan->target.owner.role.empty() || !transaction_.checked_plans.insert(plan).second;
  });
  if (plans.empty()) return absl::OkStatus();
  std::vector<pg::Request> requests;
  for (std::string& sql : executor_.TakeUnsent()) requests.push_back({std::move(sql)});
  requests.push_back({absl::StrCat(
      "LOCK ", Join(plans, [](const TablePlan* plan) { return plan->target.OnlySql(); }),
      " IN ROW EXCLUSIVE MODE")});
  requests.push_back(PlanCache::ValidityRequest(plans));
  ASSIGN_OR_RETURN(const auto results, target_.QueryAll(requests));
  const absl::Status valid = PlanCache::CheckValid(plans, results.back());
  // In Mode::kCareful, any other error would be reported as a rejection of the source transaction.
  return valid.ok() || transaction_.mode == Mode::kFast ? valid : Outdated(valid.message());
}

void BatchWriter::ClearBuffer() {
  operations_.clear();
  barriers_.clear();
  rows_used_ = bytes_used_ = 0;
}

absl::Status BatchWriter::Commit(pg::Request last,
                                 absl::FunctionRef<absl::Status(const pg::Result&)> accept,
                                 Stats& stats) {
  if (!transaction_.is_open) {
    RETURN_IF_ERROR(target_.Run("BEGIN"));
    transaction_.is_open = true;
  }
  const std::vector<const TablePlan*> plans = PlansToCheck();
  std::vector<pg::Request> requests;
  if (!plans.empty()) requests.push_back(PlanCache::ValidityRequest(plans));
  requests.push_back(std::move(last));
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results, target_.QueryAll(requests));
  if (!plans.empty()) {
    RETURN_IF_ERROR(PlanCache::CheckValid(plans, results.front()));
  }
  RETURN_IF_ERROR(accept(results.back()));
  RETURN_IF_ERROR(target_.Run("COMMIT"));
  stats.batches += static_cast<uint64_t>(transaction_.stats.changes > 0);
  stats.fallbacks += conflict_retry_.TakeRepeats();
  stats.changes += transaction_.stats.changes;
  stats.conflicts += transaction_.stats.conflicts;
  if (transaction_.has_schema_changes) schema_changes_->Committed(stats);
  transaction_ = {};
  locks_.RecordEndOfTransaction();
  run_.RecordCommit();
  return absl::OkStatus();
}

absl::Status BatchWriter::Restart(Mode mode) {
  ClearBuffer();
  executor_.TakeUnsent();
  locks_.RecordEndOfTransaction();
  if (transaction_.has_schema_changes) schema_changes_->RolledBack();
  if (absl::Status closed = executor_.CloseCopy(); IsInterruption(closed)) return closed;
  if (std::exchange(transaction_, {.mode = mode, .is_retry = true}).is_open) {
    RETURN_IF_ERROR(target_.Run("ROLLBACK"));
  }
  plan_cache_.Forget();
  return executor_.Forget();
}

}  // namespace pgbarge::apply
