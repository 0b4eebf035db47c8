// The entries of the apply buffer: row changes, and barriers between them.
#ifndef PGBARGE_LIB_APPLY_PLAN_OPERATION_H_
#define PGBARGE_LIB_APPLY_PLAN_OPERATION_H_

#include <string>
#include <vector>

#include "lib/apply/plan/table_plan.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Work other than a row change, such as a TRUNCATE or a check of deferred constraints. Merging
// never moves a row change across a barrier.
struct Barrier {
  std::vector<std::string> statements;
  std::string description;  // Of the statements, for a message.
  bool fires_replica_triggers = false;
  std::vector<const TablePlan*> truncated;
  // The tables whose deferrable constraints are to be checked, for the rows written at or after
  // Operation::commit_lsn.
  std::vector<const TablePlan*> to_check;
};

// A buffered row change or barrier. It owns nothing that it points to.
struct Operation {
  enum class Kind : char { kInsert, kUpdate, kDelete, kBarrier };

  enum class ConflictMode : char {
    kNone,     // May be merged. A conflict fails the write.
    kResolve,  // Not merged, and written with conflict handling.
    kAlone,    // As kResolve, and in statements of its own.
  };

  // The row that holds the key, which for an update is the key before it.
  const proto::Tuple& key_row() const { return has_old_row ? old_row : new_row; }
  bool needs_old_row() const { return kind == Kind::kUpdate || kind == Kind::kDelete; }
  bool fires_replica_triggers() const {
    return plan != nullptr ? plan->target.has_replica_triggers
                           : barrier != nullptr && barrier->fires_replica_triggers;
  }

  Kind kind = Kind::kInsert;
  ConflictMode conflict_mode = ConflictMode::kNone;
  bool has_old_row = false;
  const cdc::Table* table = nullptr;
  const TablePlan* plan = nullptr;
  proto::Tuple old_row;
  proto::Tuple new_row;
  // For kBarrier. Null if it only marks the end of a source transaction, with nothing to do there.
  const Barrier* barrier = nullptr;
  // The LSN under which SQL records the row. An early transaction has none yet, and uses the
  // lowest.
  Lsn commit_lsn;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_OPERATION_H_
