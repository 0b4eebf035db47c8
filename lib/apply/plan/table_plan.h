// How the changes of one source table are written to its namesake on the target.
#ifndef PGBARGE_LIB_APPLY_PLAN_TABLE_PLAN_H_
#define PGBARGE_LIB_APPLY_PLAN_TABLE_PLAN_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/apply/plan/retry.h"
#include "lib/catalog/constraints.h"
#include "lib/catalog/tables.h"
#include "lib/catalog/types.h"
#include "lib/cdc/change.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

struct ColumnPlan {
  size_t position = 0;  // In the stream's rows.
  catalog::Column target;
  catalog::Type type;  // The target's.
  // What the target reads the stream's bytes as. It then converts them, if this is not its type.
  catalog::WireType wire;
  size_t wider_integer_size = 0;  // Set where COPY can do without that conversion.
  bool may_be_null = true;        // In a row that this column identifies.
  std::string equals_sql;         // Set where an index of the target compares this column.
  // Set in a key that is too wide to be selected beside the new values. The old values then travel
  // as one record, and this is the column's place in it, from 1.
  size_t packed_field = 0;
};

struct TablePlan {
  // Whether rows can clash through an immediate constraint though their keys differ.
  bool has_other_constraints() const {
    return constraints.immediate.size() > (key_is_unique ? 1U : 0U);
  }
  // Whether the rows that are written must be checked later (deferrable.h).
  bool tracks_rows() const { return !constraints.deferrable.empty(); }
  bool packs_old_values() const { return !key.empty() && key.front().packed_field != 0; }
  bool takes_copy() const;
  // Whether each change keeps its place among those of all tables.
  bool keeps_order() const { return row_by_row || target.has_replica_actions; }

  catalog::Table target;
  // PlanTable() leaves these three empty.
  catalog::Constraints constraints;
  std::string fingerprint;
  bool row_by_row = false;
  bool source_has_replica_actions = false;
  bool binary = false;  // The format of the stream's values.
  // Whether writing it can run code of an owner who lacks our rights (catalog/as_owner.h).
  bool runs_as_owner = false;

  // The columns that are written, in stream order. The target computes its generated ones.
  std::vector<ColumnPlan> columns;
  // The columns that find an old row. If `key_is_unique`, they are those of a unique index.
  // Otherwise the table is a multiset, in which any one row with these very values will do.
  std::vector<ColumnPlan> key;
  bool key_is_unique = false;
  bool matches_whole_rows = false;  // A multiset under REPLICA IDENTITY FULL.
  std::vector<bool> is_key;         // By position in the stream's rows.
};

inline catalog::TableName NameOf(const cdc::Table& table) { return {table.schema, table.name}; }

// As in TablePlan.
bool RunsAsOwner(const cdc::Table& table, const catalog::Table& target,
                 const mapping::TableMapping& mapping = {});

// An error if the target cannot take the table's changes, or NeedsText if it can only in text.
absl::StatusOr<TablePlan> PlanTable(pg::Connection& source_connection, const cdc::Table& table,
                                    const catalog::Catalog& source, const catalog::Catalog& target,
                                    bool binary, const mapping::TableMapping& mapping = {});

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_TABLE_PLAN_H_
