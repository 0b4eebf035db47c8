#include "lib/apply/plan/table_merger.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "lib/base/collect.h"

namespace pgbarge::apply {
namespace {

// Where conflicts are this close together, one resolving step is cheaper than many small steps.
// It always is where each step may scan the table.
constexpr size_t kMaxRowsBetweenConflicts = 32;

// The target then meets the pages of its index in order, and mostly those of the table too.
void SortByKey(Step& step) {
  auto keyed = Collect(step.rows, [&](const Row* row) {
    return std::pair(
        step.kind == Step::Kind::kInsert ? NewKey(*row->operation) : OldKey(row->first()), row);
  });
  if (absl::c_is_sorted(keyed)) return;
  absl::c_sort(keyed);
  absl::c_transform(keyed, step.rows.begin(), [](const auto& entry) { return entry.second; });
}

}  // namespace

void TableMerger::Add(Row& row) {
  using enum Operation::ConflictMode;
  const Operation& operation = *row.operation;
  const bool changes_key = ChangesKey(operation);
  const bool is_suspect = operation.conflict_mode != kNone;
  if (operation.conflict_mode == kAlone || (changes_key && (is_suspect || !plan_.key_is_unique)) ||
      (is_suspect && operation.kind == Operation::Kind::kUpdate && plan_.has_other_constraints())) {
    Close();
    schedule_.steps.push_back(StepOfOne(row, is_suspect));
    return;
  }
  bool resolving = ChooseResolving(operation);
  if (resolving && changes_key) Close();
  if (operation.needs_old_row() && MergeIntoPending(row, resolving, changes_key)) return;
  if (pending_.empty()) resolving = is_suspect;  // No run is left to join.
  if (changes_key) former_keys_.insert(OldKey(operation));
  pending_.push_back({.row = &row, .kind = KindOf(operation), .resolving = resolving});
}

void TableMerger::CloseAllButInserts() {
  using enum Step::Kind;
  FindKeyChanges();
  for (const Step::Kind kind : {kDelete, kVacatedKey, kCancelledInsert, kUpdate}) {
    Take({.kind = kind, .resolving = false});
    Take({.kind = kind, .resolving = true});
  }
  Take({.kind = kUpdate, .rekey = Step::Rekey::kInPlace});
  Take({.kind = kUpdate, .rekey = Step::Rekey::kByMove});
  Take({.kind = kInsert, .resolving = true});
}

void TableMerger::CloseInserts() {
  Take({.kind = Step::Kind::kInsert});
  pending_.clear();
  live_.clear();
  indexed_ = 0;
  former_keys_.clear();
}

void TableMerger::Close() {
  CloseAllButInserts();
  CloseInserts();
}

// Unless rows are independent, a conflict is judged only when all before it is written, and nothing
// after.
bool TableMerger::ChooseResolving(const Operation& operation) {
  bool resolving = operation.conflict_mode != Operation::ConflictMode::kNone;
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
bool TableMerger::MergeIntoPending(Row& row, bool resolving, bool changes_key) {
  const Operation& operation = *row.operation;
  if (!IndexPending() || (changes_key && !MayTakeKey(NewKey(operation)))) Close();
  std::string key = OldKey(operation);
  const auto found = live_.find(key);
  if (found == live_.end() || found->second.empty()) {
    if (former_keys_.contains(key)) Close();  // The row is missing, which must show.
    return false;
  }
  const size_t index = found->second.back();
  Pending& pending = pending_[index];
  if (resolving || pending.resolving || !MayReplace(*pending.row, operation)) {
    Close();
    return false;
  }
  row.earlier = std::exchange(pending.row, &row);
  if (operation.kind == Operation::Kind::kDelete) {
    pending.kind =
        pending.kind == Step::Kind::kInsert ? Step::Kind::kCancelledInsert : Step::Kind::kDelete;
    found->second.pop_back();
  } else if (plan_.matches_whole_rows || changes_key) {
    found->second.pop_back();
    live_[NewKey(operation)].push_back(index);
  }
  if (plan_.key_is_unique && (changes_key || operation.kind == Operation::Kind::kDelete)) {
    LeaveKey(pending, operation, std::move(key));
  }
  return true;
}

// False if a pending row has `key`, as merging would hide that conflict. Also false if the rows
// would have to be moved, and one statement cannot take them all.
bool TableMerger::MayTakeKey(const std::string& key) const {
  const auto holder = live_.find(key);
  return (holder == live_.end() || holder->second.empty()) &&
         (!former_keys_.contains(key) || plan_.fits_arrays());
}

bool TableMerger::MayReplace(const Row& earlier, const Operation& later) const {
  if (!options_.writes_every_value || !plan_.has_other_constraints()) return true;
  if (later.kind == Operation::Kind::kDelete) return false;
  auto before = earlier.operation->new_row.begin();
  auto is_constrained = plan_.is_constrained.begin();
  for (const proto::Value after : later.new_row) {
    if (*is_constrained++ && after.kind != proto::Value::Kind::kUnchangedToast &&
        (after.kind != (*before).kind || after.bytes != (*before).bytes)) {
      return false;
    }
    ++before;
  }
  return true;
}

// Notes that `operation` takes a pending row away from `key`. If the row had that key only in
// between, nothing is written there, so a row of the target's that has it must be looked for.
void TableMerger::LeaveKey(Pending& pending, const Operation& operation, std::string key) {
  const bool is_known_free = former_keys_.contains(key);
  const Operation& first = pending.row->first();
  if (pending.kind == Step::Kind::kCancelledInsert) {
    pending.is_void = is_known_free;
  } else if (first.needs_old_row() && OldKey(first) == key) {
    if (pending.kind == Step::Kind::kUpdate) former_keys_.insert(std::move(key));
  } else if (!is_known_free) {
    pending_.push_back({.row = &schedule_.vacated_keys.emplace_back(Row{.operation = &operation}),
                        .kind = Step::Kind::kVacatedKey,
                        .resolving = false});
  }
}

// Done only on demand, so that a table that gets only inserts pays nothing. False if a key was
// inserted while a row had it: merging could hide that conflict.
bool TableMerger::IndexPending() {
  for (; indexed_ < pending_.size(); ++indexed_) {
    const Pending& pending = pending_[indexed_];
    if (pending.kind == Step::Kind::kDelete || pending.kind == Step::Kind::kVacatedKey) continue;
    auto& rows = live_[NewKey(*pending.row->operation)];
    if (plan_.key_is_unique && !rows.empty()) return false;
    rows.push_back(indexed_);
  }
  return true;
}

void TableMerger::FindKeyChanges() {
  if (former_keys_.empty()) return;
  for (Pending& pending : pending_) {
    if (pending.kind != Step::Kind::kUpdate) continue;
    const std::string key = NewKey(*pending.row->operation);
    if (key == OldKey(pending.row->first())) continue;
    pending.rekey = former_keys_.contains(key) ? Step::Rekey::kByMove : Step::Rekey::kInPlace;
  }
}

// Appends `step`, with the pending rows that are of its kind.
void TableMerger::Take(Step step) {
  if (step.kind == Step::Kind::kCancelledInsert && plan_.constraints.immediate.empty()) return;
  for (const Pending& pending : pending_) {
    if (pending.kind == step.kind && pending.rekey == step.rekey &&
        pending.resolving == step.resolving && !pending.is_void) {
      step.rows.push_back(pending.row);
    }
  }
  if (step.rows.empty()) return;
  const bool may_sort = RowsAreIndependent() || (plan_.key_is_unique && options_.sorts);
  if (may_sort && !step.resolving &&
      !(step.kind == Step::Kind::kInsert && plan_.fills_volatile_defaults)) {
    SortByKey(step);
  }
  schedule_.steps.push_back(std::move(step));
}

}  // namespace pgbarge::apply
