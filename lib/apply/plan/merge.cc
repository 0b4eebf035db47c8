#include "lib/apply/plan/merge.h"

#include <deque>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/apply/plan/table_merger.h"
#include "lib/base/collect.h"

namespace pgbarge::apply {
namespace {

using ConflictMode = Operation::ConflictMode;
using Kind = Step::Kind;

constexpr size_t kMinRowsForCopy = 16;

class Merger {
 public:
  Merger(MergeOptions options, Schedule& schedule) : options_(options), schedule_(schedule) {}

  void Add(Row& row) {
    const Operation& operation = *row.operation;
    if (operation.plan != nullptr && !operation.plan->keeps_order()) {
      TableOf(*operation.plan).Add(row);
    } else if (operation.plan != nullptr || operation.barrier != nullptr) {
      Close();
      schedule_.steps.push_back(StepOfOne(row, operation.conflict_mode != ConflictMode::kNone));
    }
  }

  // Statements share a round trip, unless a COPY comes between them.
  void Close() {
    for (TableMerger& table : tables_) table.CloseAllButInserts();
    for (TableMerger& table : tables_) table.CloseInserts();
    tables_.clear();
    by_plan_.clear();
    leaves_.clear();
  }

 private:
  TableMerger& TableOf(const TablePlan& plan) {
    if (const auto known = by_plan_.find(&plan); known != by_plan_.end()) return *known->second;
    const std::vector<Oid>& leaves = plan.target.leaves;
    if (absl::c_any_of(leaves, [&](Oid leaf) { return leaves_.contains(leaf); })) Close();
    leaves_.insert(leaves.begin(), leaves.end());
    return *(by_plan_[&plan] = &tables_.emplace_back(plan, options_, schedule_));
  }

  MergeOptions options_;
  Schedule& schedule_;
  std::deque<TableMerger> tables_;
  absl::flat_hash_map<const TablePlan*, TableMerger*> by_plan_;
  absl::flat_hash_set<Oid> leaves_;
};

void ChooseCopies(std::vector<Step>& steps) {
  absl::flat_hash_map<const TablePlan*, Step*> largest;
  for (Step& step : steps) {
    if (step.kind != Kind::kInsert || step.resolving || step.rows.size() < kMinRowsForCopy ||
        !step.plan()->takes_copy()) {
      continue;
    }
    Step*& chosen = largest[step.plan()];
    if (chosen == nullptr || chosen->rows.size() <= step.rows.size()) chosen = &step;
  }
  for (const auto& [plan, step] : largest) step->by_copy = true;
}

Schedule WithoutSteps(absl::Span<const Operation> operations) {
  return {.rows = Collect(operations,
                          [](const Operation& operation) { return Row{.operation = &operation}; })};
}

}  // namespace

Schedule Merge(absl::Span<const Operation> operations, MergeOptions options) {
  Schedule schedule = WithoutSteps(operations);
  Merger merger(options, schedule);
  for (Row& row : schedule.rows) merger.Add(row);
  merger.Close();
  ChooseCopies(schedule.steps);
  return schedule;
}

Schedule RowByRow(absl::Span<const Operation> operations) {
  Schedule schedule = WithoutSteps(operations);
  for (const Row& row : schedule.rows) {
    if (row.operation->plan == nullptr && row.operation->barrier == nullptr) continue;
    schedule.steps.push_back(StepOfOne(row, /*resolving=*/true));
  }
  return schedule;
}

bool NeedsOwnStep(const Operation& operation) {
  return operation.plan->keeps_order() || (!operation.plan->key_is_unique && ChangesKey(operation));
}

}  // namespace pgbarge::apply
