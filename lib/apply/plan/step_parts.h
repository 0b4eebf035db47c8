// Cuts a sequence of steps into parts with a given number of rows. Does no I/O.
#ifndef PGBARGE_LIB_APPLY_PLAN_STEP_PARTS_H_
#define PGBARGE_LIB_APPLY_PLAN_STEP_PARTS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/step.h"

namespace pgbarge::apply {

size_t CountRows(absl::Span<const Step> steps);

// Walks through steps from their start.
class StepCursor {
 public:
  explicit StepCursor(absl::Span<const Step> steps) : rest_(steps) {}

  bool is_at_end() const { return rest_.empty(); }
  // Returns all that is left.
  std::vector<Step> TakeRest() { return Take(SIZE_MAX, /*for_writing=*/false); }
  // Returns the next `count` rows, or as many as are left, in the steps that they belong to.
  std::vector<Step> TakeRows(size_t count) { return Take(count, /*for_writing=*/false); }
  // As TakeRows(), but goes on to the end of a step that has to be written at once.
  std::vector<Step> TakeRowsToWrite(size_t count) { return Take(count, /*for_writing=*/true); }

 private:
  std::vector<Step> Take(size_t count, bool for_writing);

  absl::Span<const Step> rest_;
  size_t taken_ = 0;  // Of the first step's rows.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_STEP_PARTS_H_
