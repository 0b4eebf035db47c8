#include "lib/apply/writer.h"

#include "absl/algorithm/container.h"
#include "lib/apply/failure.h"
#include "lib/base/status.h"
#include "lib/state/state.h"

namespace pgbarge::apply {
namespace {

// With its place in a schedule, and its result in a pipeline.
constexpr size_t kOperationOverhead = sizeof(Operation) + 48;

// The source may itself be a target. Its record of that must not overwrite ours.
bool IsOurOwnState(const cdc::Change& change) {
  const auto is_state = [](const cdc::Table* table) {
    return table->schema == catalog::kStateSchema;
  };
  return change.table != nullptr ? is_state(change.table)
                                 : absl::c_all_of(change.truncated, is_state);
}

// An early row can arrive before the commit that frees its key, so two rows may share a key for a
// while. A unique index reports that, and whole-row matching is not misled by it.
bool CouldMatchTheWrongRow(const cdc::Change& change, const Operation& operation) {
  return operation.needs_old_row() && !operation.plan->key_is_unique &&
         change.table->identity != proto::ReplicaIdentity::kFull;
}

absl::Status NotEarly(absl::string_view reason) { return absl::AbortedError(reason); }

}  // namespace

Writer::Writer(pg::Connection& source, pg::Connection& target, std::string slot, bool binary,
               size_t buffer_bytes)
    : target_(target),
      slot_(std::move(slot)),
      planner_(source, target, binary),
      executor_(target),
      buffer_bytes_(buffer_bytes),
      rows_(new char[buffer_bytes]) {}

absl::Status Writer::Add(const cdc::Changes& changes, Lsn commit_lsn) {
  blamed_ = commit_lsn;
  has_early_part_ |= commit_lsn == Lsn();
  bool ran_replica_actions = false;
  RETURN_IF_ERROR(changes.ForEach([&](const cdc::Change& change) {
    if (IsOurOwnState(change)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Operation operation, planner_.Prepare(change, commit_lsn));
    ran_replica_actions |= planner_.RunsReplicaActions(change);
    if (has_early_part_ && (ran_replica_actions || CouldMatchTheWrongRow(change, operation))) {
      return NotEarly("a change must be applied in commit order");
    }
    ++uncommitted_.changes;
    if (operation.needs_old_row()) ++replaced_rows_;
    return Buffer(operation);
  }));
  if (!ran_replica_actions) return absl::OkStatus();
  // Deferred triggers belong at the end of their source transaction, and not of the batch.
  for (const std::string& sql : fire_deferred_triggers_) {
    RETURN_IF_ERROR(Buffer({.sql = &sql, .commit_lsn = commit_lsn}));
  }
  return absl::OkStatus();
}

absl::Status Writer::Buffer(Operation operation) {
  const size_t old_bytes = operation.old_row.byte_size();
  const size_t bytes = old_bytes + operation.new_row.byte_size();
  if (rows_used_ + bytes + operations_.size() * kOperationOverhead > buffer_bytes_) {
    RETURN_IF_ERROR(Drain());
  }
  if (bytes > buffer_bytes_) {
    // Too large to copy, so it is written while the change's own bytes last.
    operations_.push_back(operation);
    return Drain();
  }
  operation.old_row = operation.old_row.CopyTo(&rows_[rows_used_]);
  operation.new_row = operation.new_row.CopyTo(&rows_[rows_used_ + old_bytes]);
  rows_used_ += bytes;
  operations_.push_back(operation);
  return absl::OkStatus();
}

absl::Status Writer::Drain() {
  if (operations_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(Begin());
  if (mode_ == Mode::kCareful) {
    // Unless the failure points at one change, nothing in this buffer is known to be good.
    const Lsn being_added = std::exchange(blamed_, operations_.front().commit_lsn);
    RETURN_IF_ERROR(WriteCarefully());
    blamed_ = being_added;
  } else {
    const Executor::Outcome outcome = executor_.Execute(ScheduleBatched(operations_));
    RETURN_IF_ERROR(outcome.status);
    RETURN_IF_ERROR(RecordMissing(outcome.missing));
  }
  operations_.clear();
  rows_used_ = 0;
  return absl::OkStatus();
}

absl::Status Writer::WriteCarefully() {
  RETURN_IF_ERROR(target_.Run("SAVEPOINT pgbarge"));
  Executor::Outcome outcome = executor_.Execute(ScheduleBatched(operations_));
  if (!outcome.status.ok() && !IsInterruption(outcome.status)) {
    RETURN_IF_ERROR(Undo());
    outcome = executor_.Execute(ScheduleRowByRow(operations_));
  }
  if (outcome.status.ok()) {
    RETURN_IF_ERROR(target_.Run("RELEASE pgbarge"));
    return RecordMissing(outcome.missing);
  }
  if (IsInterruption(outcome.status) || outcome.culprit == nullptr) return outcome.status;

  RETURN_IF_ERROR(Undo());
  const Operation& culprit = *outcome.culprit;
  blamed_ = culprit.commit_lsn;
  // This fails if the key itself is what the target rejects, and the error then quotes it.
  const absl::StatusOr<std::string> key = executor_.DescribeKey(culprit);
  if (IsInterruption(key.status())) return key.status();
  return ExplainFailure(culprit, key.value_or(""), outcome.status);
}

absl::Status Writer::Undo() {
  RETURN_IF_ERROR(target_.Run("ROLLBACK TO pgbarge"));
  return executor_.Forget();
}

absl::Status Writer::RecordMissing(const std::vector<const Operation*>& missing) {
  if (absl::c_any_of(missing, [](const Operation* lost) { return lost->commit_lsn == Lsn(); })) {
    return NotEarly("a missing row is recorded by its commit LSN");
  }
  uncommitted_.missing_rows += missing.size();
  return Annotate(executor_.RecordMissing(slot_, missing), "could not record a missing row");
}

absl::Status Writer::Begin() {
  return std::exchange(in_transaction_, true) ? absl::OkStatus() : target_.Run("BEGIN");
}

absl::Status Writer::Commit(Lsn from, Lsn to, Stats& stats) {
  RETURN_IF_ERROR(Begin());
  RETURN_IF_ERROR(state::MoveProgress(target_, slot_, from, to));
  RETURN_IF_ERROR(target_.Run("COMMIT"));
  stats.changes += uncommitted_.changes;
  stats.missing_rows += uncommitted_.missing_rows;
  uncommitted_ = {};
  in_transaction_ = has_early_part_ = false;
  mode_ = Mode::kFast;
  return absl::OkStatus();
}

absl::Status Writer::Restart(Mode mode) {
  operations_.clear();
  rows_used_ = 0;
  uncommitted_ = {};
  has_early_part_ = false;
  mode_ = mode;
  if (std::exchange(in_transaction_, false)) {
    RETURN_IF_ERROR(target_.Run("ROLLBACK"));
  }
  planner_.Forget();
  return executor_.Forget();
}

}  // namespace pgbarge::apply
