// Tracks what a target transaction owes at the end of a source transaction, or before its commit.
#ifndef PGBARGE_LIB_APPLY_DEFERRED_WORK_H_
#define PGBARGE_LIB_APPLY_DEFERRED_WORK_H_

#include <optional>
#include <vector>

#include "lib/apply/plan/operation.h"
#include "lib/apply/sender.h"

namespace pgbarge::apply {

// The deferred triggers that have yet to fire, and the tables whose deferrable constraints have yet
// to be checked (sql/deferrable.h).
class DeferredWork {
 public:
  // Notes that `operation` is about to be written, and has `sender` prepare the session for it.
  void Record(const Operation& operation, Sender& sender);

  // Returns the work for the end of a source transaction, if there is any. Deferred triggers must
  // fire there, and not at the end of the batch. Constraints are checked there only with `checks`,
  // which finds out which transaction violates one.
  std::optional<Barrier> TakeAtEndOfSourceTransaction(bool checks);
  // Returns the check of constraints, if one is owed.
  std::optional<Barrier> TakeCheck();

 private:
  bool has_tracking_table_ = false;
  bool owes_triggers_ = false;
  std::vector<const TablePlan*> unchecked_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_DEFERRED_WORK_H_
