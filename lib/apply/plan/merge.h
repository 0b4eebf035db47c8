// Turns operations into the fewest writes that leave the same rows. Pure: no I/O.
#ifndef PGBARGE_LIB_APPLY_PLAN_MERGE_H_
#define PGBARGE_LIB_APPLY_PLAN_MERGE_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "lib/apply/plan/operation.h"

namespace pgbarge::apply {

// The net change to one row: an operation, and those before it that it was merged with.
struct Row {
  // Its key_row() finds the row on the target.
  const Operation& first() const;
  // The newest value of each column. One stays "unchanged TOAST" if no operation has it.
  void NewValues(std::vector<proto::Value>& values) const;

  const Operation* operation = nullptr;
  const Row* earlier = nullptr;
};

// Rows of one table that are written together, in no particular order; or one barrier.
struct Step {
  enum class Kind : char {
    kDelete,
    kCancelledInsert,  // Deleted again, so not written. It must not clash with a row, though.
    kUpdate,
    kInsert,
    kBarrier,
  };

  const TablePlan* plan() const { return rows.front()->operation->plan; }

  Kind kind = Kind::kInsert;
  // Whether conflicts are dealt with. If not, the step fails at any, a missing row included, and
  // only then does the outcome equal that of row-by-row apply.
  bool resolving = false;
  bool by_copy = false;  // Set for at most one step of each table, as it costs a round trip.
  absl::InlinedVector<const Row*, 1> rows;
};

struct Schedule {
  std::vector<Row> rows;  // One for each operation.
  std::vector<Step> steps;
};

// Groups operations by table, and merges those on the same row. Under the replica role tables do
// not affect each other, so only these keep their place among all others: a barrier, a change that
// runs a trigger or rule, and a change to rows that were last written under another plan. A change
// of key keeps its place within its own table.
//
// The steps can break a unique constraint that the operations would not, as when two rows swap a
// value. Operations with Care::kResolve keep their order wherever that could matter.
Schedule Merge(absl::Span<const Operation> operations);

// A resolving step for each operation, in source order.
Schedule RowByRow(absl::Span<const Operation> operations);

// Whether it is an update that gives its row another key. A table that is matched by all its
// values has none.
bool ChangesKey(const Operation& operation);

// Whether Merge() gives a row change a step of its own, whatever its care.
bool GoesSingly(const Operation& operation);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_MERGE_H_
