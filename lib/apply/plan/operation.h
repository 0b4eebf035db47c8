#ifndef PGBARGE_LIB_APPLY_PLAN_OPERATION_H_
#define PGBARGE_LIB_APPLY_PLAN_OPERATION_H_

#include <string>
#include <vector>

#include "lib/apply/plan/table_plan.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Work that is not a row change, and that no row change may cross.
struct Barrier {
  std::vector<std::string> statements;
  std::string description;  // Of the statements, for a message.
  bool runs_replica_actions = false;
  std::vector<const TablePlan*> truncated;
  // Tables whose deferrable constraints are checked, for the rows written since the commit LSN of
  // the barrier's operation.
  std::vector<const TablePlan*> to_settle;
};

// A change that waits to be written. It borrows all that it points to.
struct Operation {
  enum class Kind : char { kInsert, kUpdate, kDelete, kBarrier };

  enum class Care : char {
    kNone,     // It may be merged with others. A conflict fails the write.
    kResolve,  // It may be in conflict, so it is not merged, and its statements deal with that.
    kAlone,    // The same, and it shares no statement with others.
  };

  // The row that holds the key, which for an update is the key before it.
  const proto::Tuple& key_row() const { return has_old_row ? old_row : new_row; }
  bool needs_old_row() const { return kind == Kind::kUpdate || kind == Kind::kDelete; }

  Kind kind = Kind::kInsert;
  Care care = Care::kNone;
  bool has_old_row = false;
  const cdc::Table* table = nullptr;
  const TablePlan* plan = nullptr;
  proto::Tuple old_row;
  proto::Tuple new_row;
  // Null for the end of a source transaction at which there is nothing to do.
  const Barrier* barrier = nullptr;
  Lsn commit_lsn;  // 0/0 in an early part, where it is not known.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_OPERATION_H_
