// The order in which operations are written. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_SCHEDULE_H_
#define PGBARGE_LIB_APPLY_SCHEDULE_H_

#include <vector>

#include "absl/types/span.h"
#include "lib/apply/operation.h"

namespace pgbarge::apply {

struct Step {
  bool copy = false;  // Inserts into one table, by COPY. Otherwise a statement for each operation.
  std::vector<const Operation*> operations;
};

// Groups operations by table, and keeps each table's own order. Under the replica role tables do
// not affect each other, except at barriers, which nothing crosses: a whole statement, a change
// that runs a trigger or rule, and a change to rows that were last written under another plan.
std::vector<Step> ScheduleBatched(absl::Span<const Operation> operations);

// One statement each, in source order.
std::vector<Step> ScheduleRowByRow(absl::Span<const Operation> operations);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SCHEDULE_H_
