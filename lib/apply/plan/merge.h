// Merges a buffer of row changes into the fewest statements that leave the same rows. Does no I/O.
#ifndef PGBARGE_LIB_APPLY_PLAN_MERGE_H_
#define PGBARGE_LIB_APPLY_PLAN_MERGE_H_

#include <deque>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/step.h"

namespace pgbarge::apply {

// The steps that write a buffer, in order, and the rows that they point to.
struct Schedule {
  std::vector<Row> rows;  // One for each operation.
  std::deque<Row> vacated_keys;
  std::vector<Step> steps;
};

// How Merge() treats a table in which rows with different keys can conflict.
struct MergeOptions {
  // Whether its rows are sorted by key, as those of other tables are. That is faster, but its
  // constraints are more likely to hold in the source's order.
  bool sorts = false;
  // Whether each value that its constraints read is written, even if a later change replaces it.
  // The target then notices any clash with another session's changes.
  bool writes_every_value = false;
};

// Groups `operations` by table, and merges those on the same row.
//
// Under session_replication_role = replica, tables do not affect each other, so their changes can
// be reordered. Three things keep their order relative to all other changes: a barrier, a change
// that fires a replica trigger or rule, and a change to a partition that was last written through
// another plan. In a table without a unique key, an update of the key keeps its order
// within that table.
//
// The merged steps can violate a unique constraint that the original order would not, as when two
// rows swap a value. Operations with ConflictMode::kResolve keep their order wherever that could
// matter.
Schedule Merge(absl::Span<const Operation> operations, MergeOptions options = {});

// Returns one step for each operation, in source order, with conflict handling.
Schedule RowByRow(absl::Span<const Operation> operations);

// Whether Merge() gives the row change `operation` a step of its own in any ConflictMode.
bool NeedsOwnStep(const Operation& operation);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_MERGE_H_
