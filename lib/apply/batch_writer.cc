#include "lib/apply/batch_writer.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/apply/sql/fragments.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/state/conflicts.h"

namespace pgbarge::apply {
namespace {

// With its row and its place in a step.
constexpr size_t kOperationOverhead = sizeof(Operation) + 48;
// A NULL takes one byte in the stream, and four in an array.
constexpr size_t kColumnOverhead = 3;

// More than 64 in one transaction would slow down the snapshots of the target's other sessions.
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

Writer::Writer(pg::Connection& source, pg::Connection& target, const Policy& policy, bool binary,
               size_t buffer_bytes, const SyncFilter& filter)
    : target_(target),
      filter_(filter),
      policy_(policy),
      planner_(source, target, binary, policy, filter),
      executor_(target, policy),
      fallback_(target, executor_),
      run_(buffer_bytes / 8),
      locks_(policy.mapping),
      buffer_bytes_(buffer_bytes),
      rows_(new char[buffer_bytes]) {}

absl::Status Writer::Add(const cdc::Changes& changes, std::optional<Lsn> commit_lsn) {
  const Lsn lsn = commit_lsn.value_or(Lsn());
  blamed_ = lsn;
  transaction_.has_early_part |= !commit_lsn.has_value();
  bool end_may_matter = false;
  RETURN_IF_ERROR(filter_.ForEach(changes, commit_lsn, [&](const cdc::Change& change) {
    ++transaction_.stats.changes;
    transaction_.bytes += change.old_row.byte_size() + change.new_row.byte_size();
    if (transaction_.bytes >= transaction_.next_check_bytes) {
      RETURN_IF_ERROR(CheckPlansAhead());
    }
    RETURN_IF_ERROR(CountLocks(change));
    RETURN_IF_ERROR(ChooseCopy(change));
    ASSIGN_OR_RETURN(Operation operation, ToOperation(change, lsn));
    if (CopyEncoder* copy = executor_.open_copy()) {
      RETURN_IF_ERROR(planner_.Prepare(operation));
      return copy->Add(operation.new_row);
    }
    // New tables are planned together, when the buffer is written.
    const TablePlan* plan = operation.plan;
    end_may_matter |= plan == nullptr || plan->target.has_replica_actions || plan->tracks_rows();
    if (plan == nullptr ? operation.kind != Operation::Kind::kInsert : GoesSingly(operation)) {
      ++merge_obstacles_;
    }
    return Buffer(operation);
  }));
  return end_may_matter ? Buffer({.kind = Operation::Kind::kBarrier, .commit_lsn = lsn})
                        : absl::OkStatus();
}

absl::Status Writer::CountLocks(const cdc::Change& change) {
  if (change.table != nullptr) locks_.NoteTable(change.table);
  for (const cdc::Table* table : change.truncated) locks_.NoteTable(table);
  if (!locks_.must_read()) return absl::OkStatus();
  RETURN_IF_ERROR(executor_.CloseCopy());
  return locks_.Read(target_);
}

absl::Status Writer::Skip(const cdc::Changes& changes, Lsn commit_lsn) {
  blamed_ = commit_lsn;
  std::map<catalog::TableName, state::SkippedChanges> tables;
  RETURN_IF_ERROR(filter_.ForEach(changes, commit_lsn, [&](const cdc::Change& change) {
    CountSkipped(change, tables);
    return absl::OkStatus();
  }));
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

absl::StatusOr<Operation> Writer::ToOperation(const cdc::Change& change, Lsn commit_lsn) {
  const auto row_change = [&](Operation::Kind kind) {
    return Operation{.kind = kind,
                     .has_old_row = change.old_kind != proto::OldRow::kAbsent,
                     .table = change.table,
                     .plan = planner_.Find(change.table),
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
      ASSIGN_OR_RETURN(const Barrier* barrier, planner_.Truncation(change));
      return Operation{
          .kind = Operation::Kind::kBarrier, .barrier = barrier, .commit_lsn = commit_lsn};
    }
    case cdc::Change::Kind::kMessage:
      break;  // SyncFilter leaves these out.
  }
  return absl::InternalError("cannot apply a logical decoding message");
}

absl::Status Writer::ChooseCopy(const cdc::Change& change) {
  if (!run_.Extend(change)) {
    RETURN_IF_ERROR(executor_.CloseCopy());
  }
  // A conflict there costs the whole transaction, as it does in an early part anyway.
  const auto may_risk_it = [&] {
    return transaction_.has_early_part ||
           (!transaction_.is_retry && !fallback_.expects_conflicts());
  };
  if (executor_.open_copy() != nullptr || !run_.is_long() || !may_risk_it())
    return absl::OkStatus();
  const auto fits = [](const TablePlan& plan) { return plan.takes_copy() && !plan.keeps_order(); };
  const TablePlan* plan = planner_.Find(change.table);
  if (plan != nullptr && !fits(*plan)) return absl::OkStatus();

  RETURN_IF_ERROR(Flush());  // Which also plans the table.
  plan = planner_.Find(change.table);
  if (plan == nullptr || !fits(*plan) || !may_risk_it()) return absl::OkStatus();
  Begin();
  transaction_.plans.insert(plan);
  RETURN_IF_ERROR(CheckForNewOwnerCode({plan}));
  return executor_.OpenCopy(*plan);
}

void Writer::Begin() {
  if (!std::exchange(transaction_.is_open, true)) executor_.SendFirst("BEGIN");
}

absl::Status Writer::Buffer(Operation operation) {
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

absl::Status Writer::Drain() {
  RETURN_IF_ERROR(Flush());
  if (transaction_.unsettled.empty()) return absl::OkStatus();
  const Barrier check = {.to_settle = std::exchange(transaction_.unsettled, {})};
  const Operation all_rows = {.kind = Operation::Kind::kBarrier, .barrier = &check};
  return executor_.Execute(Merge({&all_rows, 1}).steps).status;
}

absl::Status Writer::Flush() {
  RETURN_IF_ERROR(executor_.CloseCopy());
  if (operations_.empty()) return absl::OkStatus();
  // Unless a failure points at one change, nothing in this buffer is known to be good.
  const Lsn being_added = std::exchange(blamed_, operations_.front().commit_lsn);
  RETURN_IF_ERROR(planner_.PlanTablesOf(operations_));
  Begin();
  const TablePlan* last_plan = nullptr;
  std::vector<const TablePlan*> new_plans;
  for (Operation& operation : operations_) {
    if (absl::Status status = Prepare(operation); !status.ok()) {
      blamed_ = operation.commit_lsn;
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
  if (outcome.culprit != nullptr) blamed_ = outcome.culprit->commit_lsn;
  RETURN_IF_ERROR(outcome.status);
  blamed_ = being_added;
  transaction_.stats.conflicts += outcome.conflicts;
  ClearBuffer();
  return absl::OkStatus();
}

absl::Status Writer::Prepare(Operation& operation) {
  bool runs_replica_actions = false;
  if (operation.table != nullptr) {
    RETURN_IF_ERROR(planner_.Prepare(operation));
    runs_replica_actions = operation.plan->target.has_replica_actions;
  } else if (operation.barrier != nullptr) {
    runs_replica_actions = operation.barrier->runs_replica_actions;
  } else {
    EndSourceTransaction(operation);
  }
  if (transaction_.has_early_part && (runs_replica_actions || CouldMatchTheWrongRow(operation))) {
    return NeedsRetry(Retry::kInCommitOrder, "a change must be applied in commit order");
  }
  transaction_.owes_deferred_triggers |= runs_replica_actions;

  if (operation.plan == nullptr || !operation.plan->tracks_rows() ||
      absl::c_linear_search(transaction_.unsettled, operation.plan)) {
    return absl::OkStatus();
  }
  transaction_.unsettled.push_back(operation.plan);
  if (!std::exchange(transaction_.is_tracking, true)) {
    for (std::string& sql : StartTrackingSql()) executor_.SendFirst(std::move(sql));
  }
  if (operation.plan->runs_as_owner) {
    executor_.SendFirst(ShareTrackingSql(operation.plan->target.owner.role));
  }
  return absl::OkStatus();
}

// Deferred triggers belong at the end of their source transaction, and not of the batch. Deferrable
// constraints are settled there only to find out which transaction breaks one.
void Writer::EndSourceTransaction(Operation& end) {
  const bool settles = transaction_.mode == Mode::kCareful && !transaction_.unsettled.empty();
  if (!settles && !transaction_.owes_deferred_triggers) return;
  Barrier& barrier = barriers_.emplace_back();
  if (std::exchange(transaction_.owes_deferred_triggers, false)) {
    barrier.statements = {"SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL DEFERRED"};
    barrier.description = barrier.statements.front();
  }
  if (settles) barrier.to_settle = std::exchange(transaction_.unsettled, {});
  end.barrier = &barrier;
  end.care = Operation::Care::kResolve;
}

Executor::Outcome Writer::WriteBuffer() {
  // A conflict in an early part cannot be judged: it may only be a matter of order.
  if (transaction_.has_early_part ||
      (transaction_.mode == Mode::kFast && transaction_.savepoints >= kMaxRoutineSavepoints &&
       !fallback_.expects_conflicts())) {
    return executor_.Execute(Merge(operations_).steps);
  }
  if (transaction_.savepoints++ > 0) {
    executor_.SendFirst(absl::StrCat("RELEASE ", Fallback::kSavepoint));
  }
  executor_.SendFirst(absl::StrCat("SAVEPOINT ", Fallback::kSavepoint));
  return fallback_.Write(absl::MakeSpan(operations_));
}

// An outdated plan need not fail: it may resolve a clash at a constraint that is gone, or merge
// past a new trigger. Once a table is written, our lock keeps such changes out until the commit.
std::vector<const TablePlan*> Writer::PlansToCheck() const {
  // That mode has planned afresh, and must get through even if a trigger alters tables.
  if (transaction_.mode == Mode::kCareful) return {};
  return {transaction_.plans.begin(), transaction_.plans.end()};
}

// So that a huge transaction is not written whole before its commit finds that out.
absl::Status Writer::CheckPlansAhead() {
  transaction_.next_check_bytes = 2 * transaction_.bytes;
  RETURN_IF_ERROR(Flush());
  const std::vector<const TablePlan*> plans = PlansToCheck();
  if (plans.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto results, target_.QueryAll({Planner::CurrencyRequest(plans)}));
  return Planner::CheckCurrent(plans, results[0]);
}

// The check at the commit is too late for code that an owner has just added, which would have run
// with our rights by then. So such a table is locked and checked before it is first written.
absl::Status Writer::CheckForNewOwnerCode(std::vector<const TablePlan*> plans) {
  std::erase_if(plans, [&](const TablePlan* plan) {
    return plan->target.owner.role.empty() || !transaction_.checked_plans.insert(plan).second;
  });
  if (plans.empty()) return absl::OkStatus();
  std::vector<pg::Request> requests;
  for (std::string& sql : executor_.TakeUnsent()) requests.push_back({std::move(sql)});
  requests.push_back({absl::StrCat(
      "LOCK ", Join(plans, [](const TablePlan* plan) { return plan->target.OnlySql(); }),
      " IN ROW EXCLUSIVE MODE")});
  requests.push_back(Planner::CurrencyRequest(plans));
  ASSIGN_OR_RETURN(const auto results, target_.QueryAll(requests));
  const absl::Status current = Planner::CheckCurrent(plans, results.back());
  // In that mode a failure would be blamed on the source transaction.
  return current.ok() || transaction_.mode == Mode::kFast ? current : Outdated(current.message());
}

void Writer::ClearBuffer() {
  operations_.clear();
  barriers_.clear();
  rows_used_ = bytes_used_ = 0;
}

absl::Status Writer::Commit(pg::Request last,
                            absl::FunctionRef<absl::Status(const pg::Result&)> judge,
                            Stats& stats) {
  if (!transaction_.is_open) {
    RETURN_IF_ERROR(target_.Run("BEGIN"));
    transaction_.is_open = true;
  }
  const std::vector<const TablePlan*> plans = PlansToCheck();
  std::vector<pg::Request> requests;
  if (!plans.empty()) requests.push_back(Planner::CurrencyRequest(plans));
  requests.push_back(std::move(last));
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results, target_.QueryAll(requests));
  if (!plans.empty()) {
    RETURN_IF_ERROR(Planner::CheckCurrent(plans, results.front()));
  }
  RETURN_IF_ERROR(judge(results.back()));
  RETURN_IF_ERROR(target_.Run("COMMIT"));
  stats.batches += static_cast<uint64_t>(transaction_.stats.changes > 0);
  stats.fallbacks += fallback_.TakeRepeats();
  stats.changes += transaction_.stats.changes;
  stats.conflicts += transaction_.stats.conflicts;
  transaction_ = {};
  locks_.NoteEndOfTransaction();
  run_.NoteCommit();
  return absl::OkStatus();
}

absl::Status Writer::Restart(Mode mode) {
  ClearBuffer();
  executor_.TakeUnsent();
  locks_.NoteEndOfTransaction();
  if (absl::Status closed = executor_.CloseCopy(); IsInterruption(closed)) return closed;
  if (std::exchange(transaction_, {.mode = mode, .is_retry = true}).is_open) {
    RETURN_IF_ERROR(target_.Run("ROLLBACK"));
  }
  planner_.Forget();
  return executor_.Forget();
}

}  // namespace pgbarge::apply
