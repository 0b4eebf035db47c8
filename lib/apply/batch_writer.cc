#include "lib/apply/batch_writer.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "lib/apply/error_messages.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/state/conflicts.h"

namespace pgbarge::apply {
namespace {

constexpr absl::Duration kWaryTime = absl::Seconds(10);
// How long a run of inserts may bypass the buffer, where ReadAhead takes its samples.
constexpr absl::Duration kMaxRunTime = absl::Seconds(5);

constexpr int64_t kMaxUpdates = 4096;
constexpr uint64_t kFirstEarlyRows = 4096;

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
    case cdc::Change::Kind::kSchema:
    case cdc::Change::Kind::kMessage:
      break;
  }
}

}  // namespace

BatchWriter::BatchWriter(pg::SharedConnection& source, pg::Connection& target,
                         const SyncFilter& filter, const WriterOptions& options)
    : target_(target),
      filter_(filter),
      schema_changes_(options.schema_changes),
      policy_(options.policy),
      sender_(target),
      read_ahead_(target, sender_, options.read_ahead),
      plan_cache_(
          source, target, [this] { return sender_.Wait(); }, options.binary, policy_, filter),
      commit_checks_(target),
      executor_(target, sender_, read_ahead_, policy_),
      conflict_retry_(target, executor_),
      run_(options.buffer_bytes / 8),
      locks_(policy_.mapping),
      buffer_(options.buffer_bytes) {}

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
    if (CopyEncoder* copy = sender_.run()) {
      RETURN_IF_ERROR(plan_cache_.Prepare(operation));
      return copy->Add(operation.new_row);
    }
    // New tables are planned together, when the buffer is written.
    const TablePlan* plan = operation.plan;
    end_may_matter |= plan == nullptr || plan->target.has_replica_triggers || plan->tracks_rows();
    if (plan == nullptr ? operation.kind != Operation::Kind::kInsert : NeedsOwnStep(operation)) {
      ++merge_obstacles_;
    }
    if (plan != nullptr && operation.kind == Operation::Kind::kUpdate) CountUpdate(*plan);
    return Buffer(operation);
  }));
  RETURN_IF_ERROR(FinishRecord());
  // The target is put to work on an early transaction soon, with ever larger buffers.
  if (!commit_lsn &&
      buffer_.operations().size() >= std::max(kFirstEarlyRows, transaction_.stats.changes / 2)) {
    RETURN_IF_ERROR(Flush());
  }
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
      sender_.SendFirst(absl::StrCat("RELEASE ", ConflictRetry::kSavepoint));
    }
    RETURN_IF_ERROR(executor_.Execute({}).status);
    transaction_.plans.clear();
    transaction_.checked_plans.clear();
    commit_checks_.Forget();
    plan_cache_.Forget();
    RETURN_IF_ERROR(executor_.Forget());
  }
  has_uncommitted_records_ = transaction_.has_schema_changes = transaction_.is_after_record = true;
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
  RETURN_IF_ERROR(sender_.Wait());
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
  const Barrier& barrier =
      buffer_.NewBarrier() = {.statements = Collect(tables, record_sql),
                              .description = "the record of a skipped transaction"};
  return Buffer({.kind = Operation::Kind::kBarrier, .barrier = &barrier, .commit_lsn = commit_lsn});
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
    case cdc::Change::Kind::kSchema:
    case cdc::Change::Kind::kMessage:
      break;  // SyncFilter leaves these out.
  }
  return absl::InternalError("cannot apply a logical decoding message");
}

absl::Status BatchWriter::ChooseCopy(const cdc::Change& change) {
  if (transaction_.stats.changes % 1024 == 0 && MonotonicNow() > run_deadline_) {
    run_deadline_ = absl::InfiniteFuture();
    run_.End();
  }
  if (!run_.Extend(change)) sender_.EndRun();
  // A conflict there costs the whole transaction, as it does in an early transaction anyway.
  const auto is_worth_it = [&] {
    return !read_ahead_.is_on() &&
           (transaction_.has_early_part ||
            (!transaction_.is_retry && !conflict_retry_.expects_conflicts()));
  };
  if (sender_.run() != nullptr || !run_.is_long() || !is_worth_it()) return absl::OkStatus();
  const auto fits = [](const TablePlan& plan) { return plan.takes_copy() && !plan.keeps_order(); };
  const TablePlan* plan = plan_cache_.Find(change.table);
  if (plan != nullptr && !fits(*plan)) return absl::OkStatus();

  RETURN_IF_ERROR(Flush());  // Which also plans the table.
  plan = plan_cache_.Find(change.table);
  if (plan == nullptr || !fits(*plan) || !is_worth_it()) return absl::OkStatus();
  Begin();
  transaction_.plans.insert(plan);
  RETURN_IF_ERROR(CheckBeforeFirstWrite({plan}));
  run_deadline_ = std::min(run_deadline_, MonotonicNow() + kMaxRunTime);
  return sender_.StartRun(*plan);
}

void BatchWriter::CountUpdate(const TablePlan& plan) {
  if (plan.target.indexes.size() < 2) return;
  // A commit takes a round trip, which must stay small beside the updates.
  const int64_t limit =
      std::max<int64_t>(kMaxUpdates, target_.round_trip() / absl::Microseconds(2));
  transaction_.has_many_updates |= ++transaction_.updates[&plan] >= limit;
}

void BatchWriter::Begin() {
  if (std::exchange(transaction_.is_open, true)) return;
  sender_.SendFirst("BEGIN");
  if (transaction_.mode == Mode::kShare) sender_.SendFirst("SET LOCAL lock_timeout = '1s'");
}

absl::Status BatchWriter::Buffer(Operation operation) {
  sender_.EndRun();
  if (!buffer_.HasRoomFor(operation)) {
    RETURN_IF_ERROR(Flush());
  }
  return buffer_.Add(operation) ? absl::OkStatus() : Flush();
}

absl::Status BatchWriter::Drain() {
  RETURN_IF_ERROR(Flush());
  const std::optional<Barrier> check = transaction_.deferred.TakeCheck();
  if (!check) return absl::OkStatus();
  const Operation all_rows = {.kind = Operation::Kind::kBarrier, .barrier = &*check};
  return executor_.Execute(Merge({&all_rows, 1}).steps).status;
}

absl::Status BatchWriter::FreeConnection() {
  read_ahead_.CloseIfIdle();
  return sender_.Wait();
}

absl::Status BatchWriter::Flush() {
  sender_.EndRun();
  const absl::Span<Operation> operations = buffer_.operations();
  if (operations.empty()) return absl::OkStatus();
  // Unless a failure points at one change, nothing in this buffer is known to be good.
  const Lsn being_added = std::exchange(failed_lsn_, operations.front().commit_lsn);
  RETURN_IF_ERROR(plan_cache_.PlanTablesOf(operations));
  Begin();
  const TablePlan* last_plan = nullptr;
  std::vector<const TablePlan*> new_plans;
  for (Operation& operation : operations) {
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
  RETURN_IF_ERROR(CheckBeforeFirstWrite(std::move(new_plans)));
  const Executor::Outcome outcome = WriteBuffer();
  if (outcome.failed_change != nullptr && !outcome.status.ok()) {
    failed_lsn_ = outcome.failed_change->commit_lsn;
    return WithRejectedTable(outcome.status, *outcome.failed_change);
  }
  RETURN_IF_ERROR(outcome.status);
  failed_lsn_ = being_added;
  transaction_.stats.conflicts += outcome.conflicts;
  buffer_.Clear();
  return absl::OkStatus();
}

absl::Status BatchWriter::Prepare(Operation& operation) {
  if (operation.table != nullptr) {
    RETURN_IF_ERROR(plan_cache_.Prepare(operation));
  } else if (operation.barrier == nullptr) {
    auto work =
        transaction_.deferred.TakeAtEndOfSourceTransaction(transaction_.mode == Mode::kCareful);
    if (!work) return absl::OkStatus();
    operation.barrier = &(buffer_.NewBarrier() = *std::move(work));
    operation.conflict_mode = Operation::ConflictMode::kResolve;
  }
  if (transaction_.has_early_part &&
      (operation.fires_replica_triggers() || CouldMatchTheWrongRow(operation))) {
    return NeedsRetry(Retry::kInCommitOrder, "a change must be applied in commit order");
  }
  transaction_.deferred.Record(operation, sender_);
  return absl::OkStatus();
}

Executor::Outcome BatchWriter::WriteBuffer() {
  const absl::Span<Operation> operations = buffer_.operations();
  // A rule keeps the target from counting the rows that a statement has changed.
  const bool must_wait = absl::c_any_of(operations, [](const Operation& operation) {
    return operation.needs_old_row() && operation.fires_replica_triggers();
  });
  const bool is_wary_now = is_wary();
  const bool wants_savepoint =
      transaction_.mode == Mode::kCareful || conflict_retry_.expects_conflicts() ||
      ((is_wary_now || must_wait) && transaction_.savepoints < kMaxRoutineSavepoints);
  // A conflict in an early transaction or in a share cannot be judged: it may only be a matter of
  // order.
  const bool is_share = transaction_.mode == Mode::kShare;
  if (!wants_savepoint || transaction_.has_early_part || is_share) {
    const Schedule merged =
        Merge(operations, {.sorts = !is_wary_now, .writes_every_value = is_share});
    return must_wait ? executor_.Execute(merged.steps)
                     : Executor::Outcome{executor_.Send(merged.steps)};
  }
  ++transaction_.savepoints;
  if (std::exchange(transaction_.is_in_savepoint, true)) {
    sender_.SendFirst(absl::StrCat("RELEASE ", ConflictRetry::kSavepoint));
  }
  sender_.SendFirst(absl::StrCat("SAVEPOINT ", ConflictRetry::kSavepoint));
  return conflict_retry_.Write(operations);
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
  return sender_.Send(PlanCache::ValidityChecks(PlansToCheck()));
}

// The check at the commit is too late for code that an owner has just added, and a replay has no
// such check. In those cases a table is checked before it is first written.
absl::Status BatchWriter::CheckBeforeFirstWrite(std::vector<const TablePlan*> plans) {
  std::erase_if(plans, [&](const TablePlan* plan) {
    return !transaction_.checked_plans.insert(plan).second;
  });
  const bool is_replay = transaction_.mode == Mode::kCareful;
  RETURN_IF_ERROR(sender_.Send(PlanCache::LockedChecks(std::move(plans), /*all=*/is_replay)));
  if (!is_replay) return absl::OkStatus();
  // An outdated plan would be reported as a rejection of the source transaction.
  const absl::Status checked = sender_.Wait();
  return RetryOf(checked) == Retry::kWithNewPlans ? Outdated(checked.message()) : checked;
}

absl::Status BatchWriter::SendChecks(std::vector<pg::Request> requests) {
  Begin();
  absl::c_move(PlanCache::ValidityChecks(PlansToCheck()), std::back_inserter(requests));
  transaction_.plans.clear();
  return sender_.Send(requests);
}

absl::Status BatchWriter::SendCommit(std::vector<pg::Request> requests, bool is_durable,
                                     std::function<void(const Stats&)> on_committed) {
  Begin();
  absl::c_move(commit_checks_.For(PlansToCheck()), std::back_inserter(requests));
  Stats stats = transaction_.stats;
  stats.batches = static_cast<uint64_t>(stats.changes > 0);
  stats.fallbacks = conflict_retry_.TakeRepeats();
  if (stats.fallbacks > 0 || stats.conflicts > 0) BeWary();
  const bool has_records = std::exchange(transaction_, {}).has_schema_changes;
  locks_.RecordEndOfTransaction();
  run_.RecordCommit();
  return sender_.SendCommit(
      std::move(requests), is_durable,
      [this, stats, has_records, on_committed = std::move(on_committed)]() mutable {
        if (has_records) {
          has_uncommitted_records_ = false;
          schema_changes_->Committed(stats);
        }
        on_committed(stats);
      });
}

absl::Status BatchWriter::Restart(Mode mode) {
  buffer_.Clear();
  sender_.TakeUnsent();
  locks_.RecordEndOfTransaction();
  transaction_ = {.mode = mode, .is_retry = true};
  if (absl::Status rest = sender_.Wait(); !pg::LeavesConnectionUsable(rest)) return rest;
  if (std::exchange(has_uncommitted_records_, false)) schema_changes_->RolledBack();
  RETURN_IF_ERROR(target_.RollBack());
  commit_checks_.Forget();
  plan_cache_.Forget();
  return executor_.Forget();
}

void BatchWriter::BeWary() { wary_until_ = MonotonicNow() + kWaryTime; }

}  // namespace pgbarge::apply
