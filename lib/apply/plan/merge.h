// Merges a buffer of row changes into the fewest statements that leave the same rows. Does no I/O.
#ifndef PGBARGE_LIB_APPLY_PLAN_MERGE_H_
#define PGBARGE_LIB_APPLY_PLAN_MERGE_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "lib/apply/plan/operation.h"

namespace pgbarge::apply {

// The net change to one row: its latest operation, linked to the earlier ones that were merged into
// it.
struct Row {
  // The earliest of the merged operations. Its key_row() identifies the row on the target.
  const Operation& first() const;
  // Sets `values` to the newest value of each column. A value stays "unchanged TOAST" if none of
  // the operations has it.
  void NewValues(std::vector<proto::Value>& values) const;

  const Operation* operation = nullptr;
  const Row* earlier = nullptr;
};

// A unit of writing: rows of one table that can be written together in any order, or one Barrier.
struct Step {
  enum class Kind : char {
    kDelete,
    kCancelledInsert,  // Inserted and deleted again, so only checked for conflicts.
    kUpdate,
    kInsert,
    kBarrier,
  };

  const TablePlan* plan() const { return rows.front()->operation->plan; }

  Kind kind = Kind::kInsert;
  // Whether the step resolves conflicts according to the Policy. If not, it must fail at any
  // conflict or missing row, because its result would differ from that of row-by-row apply.
  bool resolving = false;
  bool by_copy = false;  // Set for at most one step of each table, as it costs a round trip.
  absl::InlinedVector<const Row*, 1> rows;
};

// The steps that write a buffer, in order, and the rows that they point to.
struct Schedule {
  std::vector<Row> rows;  // One for each operation.
  std::vector<Step> steps;
};

// Groups `operations` by table, and merges those on the same row.
//
// Under session_replication_role = replica, tables do not affect each other, so their changes can
// be reordered. Three things keep their order relative to all other changes: a barrier, a change
// that fires a replica trigger or rule, and a change to a partition that was last written through
// another plan. An update of the key keeps its order within its table.
//
// The merged steps can violate a unique constraint that the original order would not, as when two
// rows swap a value. Operations with ConflictMode::kResolve keep their order wherever that could
// matter.
Schedule Merge(absl::Span<const Operation> operations);

// Returns one step for each operation, in source order, with conflict handling.
Schedule RowByRow(absl::Span<const Operation> operations);

// Whether `operation` is an update that changes the row's key. Always false for a table whose rows
// are matched by all their values.
bool ChangesKey(const Operation& operation);

// Whether Merge() gives the row change `operation` a step of its own in any ConflictMode.
bool NeedsOwnStep(const Operation& operation);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_MERGE_H_
