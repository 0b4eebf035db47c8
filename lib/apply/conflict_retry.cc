#include "lib/apply/conflict_retry.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"
#include "lib/apply/error_messages.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::apply {
namespace {

using Care = Operation::Care;

// Bounds the work where many tables fail one after the other.
constexpr int kMaxAttempts = 5;
constexpr int kWaryBuffers = 4;

bool IsFinal(const Executor::Outcome& outcome) {
  return outcome.status.ok() || IsInterruption(outcome.status) || outcome.culprit == nullptr ||
         pg::IsServerTrouble(outcome.status);
}

}  // namespace

Executor::Outcome Fallback::Write(absl::Span<Operation> operations) {
  alone_.clear();
  for (auto& [table, buffers] : wary_) --buffers;
  absl::erase_if(wary_, [](const auto& entry) { return entry.second == 0; });

  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    Executor::Outcome outcome = Attempt(operations, /*probe_all=*/attempt > 0);
    if (IsFinal(outcome)) return outcome;
    if (attempt == 0) ++repeats_;
    if (absl::Status undone = Undo(); !undone.ok()) return {.status = std::move(undone)};
    if (!Escalate(*outcome.culprit)) break;
    LOG_EVERY_T(INFO, 10) << "narrowing down a failed write to table "
                          << outcome.culprit->plan->target.name.ToString() << ": "
                          << FirstLine(outcome.status);
  }
  return WriteInSourceOrder(operations);
}

Executor::Outcome Fallback::Attempt(absl::Span<Operation> operations, bool probe_all) {
  if (wary_.empty()) return executor_.Execute(Merge(operations).steps);
  for (Operation& operation : operations) {
    if (operation.plan == nullptr) continue;
    const Oid table = operation.plan->target.oid;
    operation.care = wary_.contains(table) && GoesSingly(operation) ? Care::kResolve : Care::kNone;
    if (alone_.contains(table)) operation.care = Care::kAlone;
  }
  const Schedule merged = Merge(operations);
  std::vector<Step> probed;
  absl::c_copy_if(merged.steps, std::back_inserter(probed), [&](const Step& step) {
    return step.plan() != nullptr && (probe_all || wary_.contains(step.plan()->target.oid)) &&
           !step.resolving && !GoesSingly(*step.rows.front()->operation);
  });
  Executor::Outcome probe = executor_.Probe(probed);
  if (!probe.status.ok()) return probe;
  if (probe.found.empty()) return executor_.Execute(merged.steps);

  for (const Row* row : probe.found) {
    wary_[row->operation->plan->target.oid] = kWaryBuffers;
    for (; row != nullptr; row = row->earlier) {
      operations[row->operation - operations.data()].care = Care::kResolve;
    }
  }
  return executor_.Execute(Merge(operations).steps);
}

bool Fallback::Escalate(const Operation& culprit) {
  if (culprit.plan == nullptr) return false;
  const Oid table = culprit.plan->target.oid;
  const bool is_new = wary_.insert_or_assign(table, kWaryBuffers).second;
  return is_new || alone_.insert(table).second;
}

Executor::Outcome Fallback::WriteInSourceOrder(absl::Span<const Operation> operations) {
  Executor::Outcome outcome = executor_.Execute(RowByRow(operations).steps);
  if (IsFinal(outcome)) return outcome;
  if (absl::Status undone = Undo(); !undone.ok()) return {.status = std::move(undone)};
  // This fails if the key itself is what the target rejects, and the error then quotes it.
  const absl::StatusOr<std::string> key = executor_.DescribeKey(*outcome.culprit);
  if (IsInterruption(key.status())) return {.status = key.status()};
  outcome.status = ExplainFailure(*outcome.culprit, key.value_or(""), outcome.status);
  return outcome;
}

absl::Status Fallback::Undo() {
  RETURN_IF_ERROR(target_.Run(absl::StrCat("ROLLBACK TO ", kSavepoint)));
  return executor_.Forget();
}

}  // namespace pgbarge::apply
