#include "lib/apply/conflict_retry.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/apply/error_messages.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::apply {
namespace {

using ConflictMode = Operation::ConflictMode;

// Bounds the work where many tables fail one after the other.
constexpr int kMaxAttempts = 5;
constexpr int kBuffersToProbe = 4;

bool IsFinal(const Executor::Outcome& outcome) {
  return outcome.status.ok() || IsInterruption(outcome.status) ||
         outcome.failed_change == nullptr || pg::IsServerTrouble(outcome.status);
}

}  // namespace

Executor::Outcome ConflictRetry::Write(absl::Span<Operation> operations) {
  one_at_a_time_.clear();
  for (auto& [table, buffers] : recent_conflicts_) --buffers;
  absl::erase_if(recent_conflicts_, [](const auto& entry) { return entry.second == 0; });

  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    Executor::Outcome outcome = Attempt(operations, /*probe_all=*/attempt > 0);
    if (IsFinal(outcome)) return outcome;
    if (attempt == 0) ++repeats_;
    if (absl::Status undone = Undo(); !undone.ok()) return {.status = std::move(undone)};
    if (!Escalate(*outcome.failed_change)) break;
    LOG_EVERY_T(INFO, 10) << "narrowing down a failed write to table "
                          << outcome.failed_change->plan->target.name.ToString() << ": "
                          << FirstLine(outcome.status);
  }
  return WriteInSourceOrder(operations);
}

Executor::Outcome ConflictRetry::Attempt(absl::Span<Operation> operations, bool probe_all) {
  if (recent_conflicts_.empty()) return executor_.Execute(Merge(operations).steps);
  for (Operation& operation : operations) {
    if (operation.plan == nullptr) continue;
    const Oid table = operation.plan->target.oid;
    operation.conflict_mode =
        recent_conflicts_.contains(table) && (NeedsOwnStep(operation) || ChangesKey(operation))
            ? ConflictMode::kResolve
            : ConflictMode::kNone;
    if (one_at_a_time_.contains(table)) operation.conflict_mode = ConflictMode::kAlone;
  }
  const Schedule merged = Merge(operations);
  std::vector<Step> probed;
  absl::c_copy_if(merged.steps, std::back_inserter(probed), [&](const Step& step) {
    return step.plan() != nullptr &&
           (probe_all || recent_conflicts_.contains(step.plan()->target.oid)) && !step.resolving &&
           step.rekey == Step::Rekey::kNone && step.kind != Step::Kind::kVacatedKey &&
           !NeedsOwnStep(*step.rows.front()->operation);
  });
  Executor::Outcome probe = executor_.Probe(probed);
  if (!probe.status.ok()) return probe;
  if (probe.found.empty()) return executor_.Execute(merged.steps);

  for (const Row* row : probe.found) {
    recent_conflicts_[row->operation->plan->target.oid] = kBuffersToProbe;
    for (; row != nullptr; row = row->earlier) {
      operations[row->operation - operations.data()].conflict_mode = ConflictMode::kResolve;
    }
  }
  return executor_.Execute(Merge(operations).steps);
}

bool ConflictRetry::Escalate(const Operation& failed_change) {
  if (failed_change.plan == nullptr) return false;
  const Oid table = failed_change.plan->target.oid;
  const bool is_new = recent_conflicts_.insert_or_assign(table, kBuffersToProbe).second;
  return is_new || one_at_a_time_.insert(table).second;
}

Executor::Outcome ConflictRetry::WriteInSourceOrder(absl::Span<const Operation> operations) {
  Executor::Outcome outcome = executor_.Execute(RowByRow(operations).steps);
  if (IsFinal(outcome)) return outcome;
  if (absl::Status undone = Undo(); !undone.ok()) return {.status = std::move(undone)};
  // This fails if the key itself is what the target rejects, and the error then quotes it.
  const absl::StatusOr<std::string> key = executor_.DescribeKey(*outcome.failed_change);
  if (IsInterruption(key.status())) return {.status = key.status()};
  outcome.status = ExplainFailure(*outcome.failed_change, key.value_or(""), outcome.status);
  return outcome;
}

absl::Status ConflictRetry::Undo() {
  RETURN_IF_ERROR(target_.Run(absl::StrCat("ROLLBACK TO ", kSavepoint)));
  return executor_.Forget();
}

}  // namespace pgbarge::apply
