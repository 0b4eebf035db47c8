// Reduces the changes of one table to a net change for each row.
#ifndef PGBARGE_LIB_APPLY_PLAN_TABLE_MERGER_H_
#define PGBARGE_LIB_APPLY_PLAN_TABLE_MERGER_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "lib/apply/plan/merge.h"

namespace pgbarge::apply {

// Holds the net changes of one table that no step has taken yet, and appends its steps to a
// Schedule.
class TableMerger {
 public:
  TableMerger(const TablePlan& plan, MergeOptions options, Schedule& schedule)
      : plan_(plan), options_(options), schedule_(schedule) {}

  void Add(Row& row);

  // Plain inserts depend on all else, and nothing on them, so they may be taken later.
  void CloseAllButInserts();
  void CloseInserts();

 private:
  struct Pending {
    const Row* row;
    Step::Kind kind;
    bool resolving;
    Step::Rekey rekey = Step::Rekey::kNone;
    bool is_void = false;  // Neither to be written nor to be checked.
  };

  void Close();
  // Rows can affect each other through another constraint, or by being equal in a table without a
  // unique key.
  bool RowsAreIndependent() const { return plan_.key_is_unique && !plan_.has_other_constraints(); }
  bool ChooseResolving(const Operation& operation);
  bool MergeIntoPending(Row& row, bool resolving, bool changes_key);
  bool MayTakeKey(const std::string& key) const;
  bool MayReplace(const Row& earlier, const Operation& later) const;
  void LeaveKey(Pending& pending, const Operation& operation, std::string key);
  bool IndexPending();
  void FindKeyChanges();
  void Take(Step step);

  const TablePlan& plan_;
  MergeOptions options_;
  Schedule& schedule_;
  std::vector<Pending> pending_;
  size_t rows_since_conflict_ = 0;

  // By new key: the indexes in `pending_`, below `indexed_`, of the changes that leave a row.
  absl::flat_hash_map<std::string, absl::InlinedVector<size_t, 1>> live_;
  size_t indexed_ = 0;
  // The keys of the target's rows that pending updates have given another key.
  absl::flat_hash_set<std::string> former_keys_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_TABLE_MERGER_H_
