#include "lib/apply/schedule.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace pgbarge::apply {
namespace {

// A COPY costs round trips that pipelined statements do not. A table that only gets inserts pays
// them once; one whose inserts alternate with other changes would pay them for every run.
constexpr size_t kFewestRowsForWholeTable = 16;
constexpr size_t kFewestRowsForRun = 1000;

class Scheduler {
 public:
  void Add(const Operation& operation) {
    if (operation.plan == nullptr || operation.plan->target.has_replica_actions) {
      CloseGroups();
      Statements().push_back(&operation);
    } else {
      GroupOf(*operation.plan).push_back(&operation);
    }
  }

  std::vector<Step> Finish() {
    CloseGroups();
    return std::move(steps_);
  }

 private:
  using Group = std::vector<const Operation*>;

  Group& GroupOf(const TablePlan& plan) {
    if (const auto known = group_index_.find(&plan); known != group_index_.end()) {
      return groups_[known->second];
    }
    const std::vector<Oid>& leaves = plan.target.leaves;
    if (absl::c_any_of(leaves, [&](Oid leaf) { return grouped_leaves_.contains(leaf); })) {
      CloseGroups();
    }
    grouped_leaves_.insert(leaves.begin(), leaves.end());
    group_index_[&plan] = groups_.size();
    return groups_.emplace_back();
  }

  void CloseGroups() {
    for (const Group& group : groups_) AddSteps(group);
    groups_.clear();
    group_index_.clear();
    grouped_leaves_.clear();
  }

  void AddSteps(const Group& group) {
    const auto is_insert = [](const Operation* operation) {
      return operation->kind == Operation::Kind::kInsert;
    };
    // COPY takes an empty column list to mean all columns.
    const bool has_columns = !group.front()->plan->columns.empty();
    for (auto run = group.begin(); run != group.end();) {
      const auto end = is_insert(*run) ? std::find_if_not(run, group.end(), is_insert) : run + 1;
      const auto rows = static_cast<size_t>(end - run);
      if (has_columns &&
          rows >= (rows == group.size() ? kFewestRowsForWholeTable : kFewestRowsForRun)) {
        steps_.push_back({.copy = true, .operations = {run, end}});
      } else {
        Statements().insert(Statements().end(), run, end);
      }
      run = end;
    }
  }

  Group& Statements() {
    if (steps_.empty() || steps_.back().copy) steps_.emplace_back();
    return steps_.back().operations;
  }

  std::vector<Step> steps_;
  std::vector<Group> groups_;
  absl::flat_hash_map<const TablePlan*, size_t> group_index_;
  absl::flat_hash_set<Oid> grouped_leaves_;
};

}  // namespace

std::vector<Step> ScheduleBatched(absl::Span<const Operation> operations) {
  Scheduler scheduler;
  for (const Operation& operation : operations) scheduler.Add(operation);
  return scheduler.Finish();
}

std::vector<Step> ScheduleRowByRow(absl::Span<const Operation> operations) {
  std::vector<Step> steps(1);
  for (const Operation& operation : operations) steps[0].operations.push_back(&operation);
  return steps;
}

}  // namespace pgbarge::apply
