#ifndef PGBARGE_LIB_APPLY_OPERATION_H_
#define PGBARGE_LIB_APPLY_OPERATION_H_

#include <string>

#include "lib/apply/plan.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// A change that is ready to be written. It borrows all that it points to.
struct Operation {
  using Kind = cdc::Change::Kind;

  // The row that holds the key, which for an update is the key before it.
  const proto::Tuple& key_row() const { return has_old_row ? old_row : new_row; }
  bool needs_old_row() const { return kind == Kind::kUpdate || kind == Kind::kDelete; }

  Kind kind = Kind::kInsert;
  bool has_old_row = false;
  const TablePlan* plan = nullptr;  // Null where `sql` is set.
  proto::Tuple old_row;
  proto::Tuple new_row;
  const std::string* sql = nullptr;  // A whole statement, such as a TRUNCATE.
  Lsn commit_lsn;                    // 0/0 in an early part, where it is not known.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_OPERATION_H_
