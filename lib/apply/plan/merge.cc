#include "lib/apply/plan/merge.h"

#include <array>
#include <deque>
#include <optional>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "lib/base/big_endian.h"
#include "lib/base/collect.h"

namespace pgbarge::apply {
namespace {

using ConflictMode = Operation::ConflictMode;
using Kind = Step::Kind;

constexpr size_t kMinRowsForCopy = 16;
// Where conflicts are this close together, one resolving step is cheaper than many small steps.
// It always is where each step may scan the table.
constexpr size_t kMaxRowsBetweenConflicts = 32;

bool IsUnchanged(const proto::Value& value) {
  return value.kind == proto::Value::Kind::kUnchangedToast;
}

Kind KindOf(const Operation& operation) {
  switch (operation.kind) {
    case Operation::Kind::kInsert:
      return Kind::kInsert;
    case Operation::Kind::kUpdate:
      return Kind::kUpdate;
    case Operation::Kind::kDelete:
      return Kind::kDelete;
    case Operation::Kind::kBarrier:
      break;
  }
  return Kind::kBarrier;
}

Step StepOfOne(const Row& row, bool resolving) {
  return {.kind = KindOf(*row.operation), .resolving = resolving, .rows = {&row}};
}

// The key's bytes in `row`, with those of `operation`'s key row for unchanged TOAST. The source
// sends an old key whenever these change, so within a stream they are as good as the key's value.
std::string KeyIn(const proto::Tuple& row, const Operation& operation) {
  std::string key;
  auto is_key = operation.plan->is_key.begin();
  auto old = operation.key_row().begin();
  for (const proto::Value sent : row) {
    if (*is_key++) {
      const proto::Value value = IsUnchanged(sent) ? *old : sent;
      AppendBigEndian(static_cast<uint32_t>(value.has_bytes() ? value.bytes.size() + 1 : 0), key);
      key.append(value.bytes.data(), value.bytes.size());
    }
    ++old;
  }
  return key;
}

std::string OldKey(const Operation& operation) { return KeyIn(operation.key_row(), operation); }
std::string NewKey(const Operation& operation) { return KeyIn(operation.new_row, operation); }

// The target then meets the pages of its index in order, and mostly those of the table too.
void SortByKey(Step& step) {
  auto keyed =
      Collect(step.rows, [](const Row* row) { return std::pair(OldKey(*row->operation), row); });
  absl::c_sort(keyed);
  absl::c_transform(keyed, step.rows.begin(), [](const auto& entry) { return entry.second; });
}

// The net changes of one table that no step has taken yet.
class TableMerger {
 public:
  TableMerger(const TablePlan& plan, std::vector<Step>& steps) : plan_(plan), steps_(steps) {}

  void Add(Row& row) {
    const Operation& operation = *row.operation;
    if (operation.conflict_mode == ConflictMode::kAlone || ChangesKey(operation) ||
        (operation.conflict_mode == ConflictMode::kResolve &&
         operation.kind == Operation::Kind::kUpdate && plan_.has_other_constraints())) {
      Close();
      steps_.push_back(StepOfOne(row, operation.conflict_mode != ConflictMode::kNone));
      return;
    }
    bool resolving = ChooseResolving(operation);
    if (operation.needs_old_row() && MergeIntoPending(row, resolving)) return;
    if (pending_.empty())
      resolving = operation.conflict_mode != ConflictMode::kNone;  // No run is left to join.
    pending_.push_back({.row = &row, .kind = KindOf(operation), .resolving = resolving});
  }

  // Plain inserts depend on all else, and nothing on them, so they may be taken later.
  void CloseAllButInserts() {
    for (const Kind kind : {Kind::kDelete, Kind::kCancelledInsert, Kind::kUpdate}) {
      Take(kind, /*resolving=*/false);
      Take(kind, /*resolving=*/true);
    }
    Take(Kind::kInsert, /*resolving=*/true);
  }

  void CloseInserts() {
    Take(Kind::kInsert, /*resolving=*/false);
    pending_.clear();
    live_.clear();
    indexed_ = 0;
  }

 private:
  struct Pending {
    const Row* row;
    Kind kind;
    bool resolving;
  };

  void Close() {
    CloseAllButInserts();
    CloseInserts();
  }

  // Rows can affect each other through another constraint, or by being equal in a table without a
  // unique key.
  bool RowsAreIndependent() const { return plan_.key_is_unique && !plan_.has_other_constraints(); }

  // Unless rows are independent, a conflict is judged only when all before it is written, and
  // nothing after.
  bool ChooseResolving(const Operation& operation) {
    bool resolving = operation.conflict_mode != ConflictMode::kNone;
    if (RowsAreIndependent()) return resolving;
    rows_since_conflict_ = resolving ? 0 : rows_since_conflict_ + 1;
    if (pending_.empty()) return resolving;
    const Pending& last = pending_.back();
    const bool continues_run = last.resolving && last.kind == KindOf(operation);
    const bool may_scan = !plan_.key_is_unique && operation.needs_old_row();
    resolving |= continues_run && (may_scan || rows_since_conflict_ <= kMaxRowsBetweenConflicts);
    if (resolving ? !continues_run : last.resolving) Close();
    return resolving;
  }

  // For an update or delete. If it returns false, nothing pending is about the same row.
  bool MergeIntoPending(Row& row, bool resolving) {
    if (!IndexPending()) Close();
    const Operation& operation = *row.operation;
    const auto found = live_.find(OldKey(operation));
    if (found == live_.end() || found->second.empty()) return false;
    const size_t index = found->second.back();
    Pending& pending = pending_[index];
    if (resolving || pending.resolving) {
      Close();
      return false;
    }
    row.earlier = std::exchange(pending.row, &row);
    if (operation.kind == Operation::Kind::kDelete) {
      pending.kind = pending.kind == Kind::kInsert ? Kind::kCancelledInsert : Kind::kDelete;
      found->second.pop_back();
    } else if (plan_.matches_whole_rows) {
      found->second.pop_back();
      live_[NewKey(operation)].push_back(index);
    }
    return true;
  }

  // Done only on demand, so that a table that gets only inserts pays nothing. False if a key was
  // inserted while a row had it: merging could hide that conflict.
  bool IndexPending() {
    for (; indexed_ < pending_.size(); ++indexed_) {
      const Pending& pending = pending_[indexed_];
      if (pending.kind == Kind::kDelete) continue;
      auto& rows = live_[NewKey(*pending.row->operation)];
      if (plan_.key_is_unique && !rows.empty()) return false;
      rows.push_back(indexed_);
    }
    return true;
  }

  void Take(Kind kind, bool resolving) {
    if (kind == Kind::kCancelledInsert && plan_.constraints.immediate.empty()) return;
    Step step = {.kind = kind, .resolving = resolving};
    for (const Pending& pending : pending_) {
      if (pending.kind == kind && pending.resolving == resolving) step.rows.push_back(pending.row);
    }
    // Another constraint is more likely to hold in the source's order.
    if (kind != Kind::kInsert && !resolving && RowsAreIndependent()) SortByKey(step);
    if (!step.rows.empty()) steps_.push_back(std::move(step));
  }

  const TablePlan& plan_;
  std::vector<Step>& steps_;
  std::vector<Pending> pending_;
  size_t rows_since_conflict_ = 0;

  // By new key: the indexes in `pending_`, below `indexed_`, of the changes that leave a row.
  absl::flat_hash_map<std::string, absl::InlinedVector<size_t, 1>> live_;
  size_t indexed_ = 0;
};

class Merger {
 public:
  explicit Merger(std::vector<Step>& steps) : steps_(steps) {}

  void Add(Row& row) {
    const Operation& operation = *row.operation;
    if (operation.plan != nullptr && !operation.plan->keeps_order()) {
      TableOf(*operation.plan).Add(row);
    } else if (operation.plan != nullptr || operation.barrier != nullptr) {
      Close();
      steps_.push_back(StepOfOne(row, operation.conflict_mode != ConflictMode::kNone));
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
    return *(by_plan_[&plan] = &tables_.emplace_back(plan, steps_));
  }

  std::vector<Step>& steps_;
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

const Operation& Row::first() const {
  const Row* row = this;
  while (row->earlier != nullptr) row = row->earlier;
  return *row->operation;
}

void Row::NewValues(std::vector<proto::Value>& values) const {
  const Row* row = operation->kind == Operation::Kind::kDelete ? earlier : this;
  values.clear();
  if (row == nullptr) return;
  for (const proto::Value value : row->operation->new_row) values.push_back(value);
  for (row = row->earlier; row != nullptr && absl::c_any_of(values, IsUnchanged);
       row = row->earlier) {
    auto value = values.begin();
    for (const proto::Value older : row->operation->new_row) {
      if (IsUnchanged(*value)) *value = older;
      ++value;
    }
  }
}

Schedule Merge(absl::Span<const Operation> operations) {
  Schedule schedule = WithoutSteps(operations);
  Merger merger(schedule.steps);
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

bool ChangesKey(const Operation& operation) {
  return operation.kind == Operation::Kind::kUpdate && operation.has_old_row &&
         !operation.plan->matches_whole_rows && OldKey(operation) != NewKey(operation);
}

bool NeedsOwnStep(const Operation& operation) {
  return operation.plan->keeps_order() || ChangesKey(operation);
}

}  // namespace pgbarge::apply
