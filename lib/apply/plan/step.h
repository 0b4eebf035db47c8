// The statements that a merged buffer becomes, and the rows that they write.
#ifndef PGBARGE_LIB_APPLY_PLAN_STEP_H_
#define PGBARGE_LIB_APPLY_PLAN_STEP_H_

#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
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
    kVacatedKey,       // A key that a row had only for a while, so only checked to be free.
    kCancelledInsert,  // Inserted and deleted again, so only checked for conflicts.
    kUpdate,
    kInsert,
    kBarrier,
  };

  // How an update gives its rows other keys.
  enum class Rekey : char {
    kNone,
    kInPlace,
    // The rows take each other's keys, so one statement deletes them all and inserts them again.
    // Such a step cannot be written in parts.
    kByMove,
  };

  const TablePlan* plan() const { return rows.front()->operation->plan; }
  // Whether its rows must not be spread over more statements than need be. Without a unique key,
  // each statement that finds rows may scan the table.
  bool is_written_at_once() const {
    return rekey == Rekey::kByMove ||
           (plan() != nullptr && kind != Kind::kInsert && !plan()->key_is_unique);
  }

  Kind kind = Kind::kInsert;
  Rekey rekey = Rekey::kNone;
  // Whether the step resolves conflicts according to the Policy. If not, it must fail at any
  // conflict or missing row, because its result would differ from that of row-by-row apply.
  bool resolving = false;
  bool by_copy = false;  // Set for at most one step of each table, as it costs a round trip.
  absl::InlinedVector<const Row*, 1> rows;
};

// The bytes of a row's key before and after `operation`. The source sends an old key whenever these
// change, so within a stream they are as good as the key's value.
std::string OldKey(const Operation& operation);
std::string NewKey(const Operation& operation);

// Whether `operation` is an update that changes the row's key. Always false for a table whose rows
// are matched by all their values.
bool ChangesKey(const Operation& operation);

// Returns the kind of the step that writes `operation` by itself.
Step::Kind KindOf(const Operation& operation);
// Returns the step that writes the operation of `row` by itself.
Step StepOfOne(const Row& row, bool resolving);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_STEP_H_
