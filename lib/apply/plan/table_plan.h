// How the changes of one source table are written to its target table: the columns, their formats,
// and the key that finds a row.
#ifndef PGBARGE_LIB_APPLY_PLAN_TABLE_PLAN_H_
#define PGBARGE_LIB_APPLY_PLAN_TABLE_PLAN_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "lib/apply/plan/retry.h"
#include "lib/catalog/constraints.h"
#include "lib/catalog/tables.h"
#include "lib/catalog/types.h"
#include "lib/cdc/change.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "lib/state/tables.h"

namespace pgbarge::apply {

// How one column is written.
struct ColumnPlan {
  bool is_constant() const { return !constant_sql.empty(); }

  size_t position = 0;  // In the stream's rows, unless it is constant.
  catalog::Column target;
  catalog::Type type;  // The target's.
  // The type that the target reads the streamed bytes as. If it is not the column's type, the value
  // is then converted through text.
  catalog::WireType wire;
  size_t wider_integer_size = 0;  // Bytes, if COPY can widen the integer itself.
  bool may_be_null = true;        // Whether the old key can have NULL here.
  std::string equals_sql;         // The operator, if a target index has this column.
  // Nonzero if the key and the new values together exceed PostgreSQL's column limit. The old key is
  // then passed as one record, and this is the column's field number in it, from 1.
  size_t packed_field = 0;
  // For a column of --shared-by: its value as SQL, and as COPY takes it, if pgbarge can encode
  // that.
  std::string constant_sql;
  std::optional<std::string> constant_bytes;
};

// How one streamed table is written.
struct TablePlan {
  // Whether two rows with different keys can conflict, through a unique or exclusion constraint
  // that is not deferrable.
  bool has_other_constraints() const {
    return constraints.immediate.size() > (key_is_unique ? 1U : 0U);
  }
  // Whether written rows must be remembered, to check deferrable constraints (sql/deferrable.h).
  bool tracks_rows() const { return !constraints.deferrable.empty(); }
  bool packs_old_values() const {
    return absl::c_any_of(key, [](const ColumnPlan& column) { return column.packed_field != 0; });
  }
  // Whether inserts can be written with COPY.
  bool takes_copy() const;
  // Whether one statement can take any number of rows, as an array for each column.
  bool fits_arrays() const;
  // Whether each change must keep its order relative to the changes of all tables.
  bool keeps_order() const {
    return row_by_row || matches_by_collation || target.has_replica_triggers;
  }

  catalog::Table target;
  // SetConstraints() sets the next four fields.
  catalog::Constraints constraints;
  std::vector<bool> is_constrained;  // By position in the stream's rows: a constraint reads it.
  bool constrains_other_columns = false;  // A constraint reads a column that is not written.
  bool fills_volatile_defaults = false;   // An insert evaluates a default such as nextval().

  // PlanCache sets the next two fields.
  std::string fingerprint;
  bool row_by_row = false;
  bool source_has_replica_triggers = false;
  bool binary = false;  // The format of the stream's values.
  // Whether writes must run as the table's owner, because they can run code of that less privileged
  // role (lib/catalog/as_owner.h).
  bool runs_as_owner = false;

  // The columns that are written, in stream order. The target computes its generated ones.
  std::vector<ColumnPlan> columns;
  // The columns that find the row to update or delete. If `key_is_unique`, they form a unique index
  // on the target. Otherwise several rows may match, and any one of them is changed.
  std::vector<ColumnPlan> key;
  bool key_is_unique = false;
  bool matches_whole_rows = false;    // REPLICA IDENTITY FULL, and no unique key.
  bool matches_by_collation = false;  // Those rows may be equal without being the same.
  // For a shared table: the condition for this source's rows, and the bytes that the source must
  // send at some positions.
  std::string own_rows;
  std::vector<std::pair<size_t, std::string>> own_values;
  std::vector<bool> is_text;  // By position in the stream's rows: it arrives as text.
  std::vector<bool> is_key;   // By position in the stream's rows.
  size_t key_end = SIZE_MAX;  // No key column has this position or a later one.
};

void SetConstraints(catalog::Constraints constraints, TablePlan& plan);

inline catalog::TableName NameOf(const cdc::Table& table) { return {table.schema, table.name}; }

// Returns the value that TablePlan::runs_as_owner has when `table` is written to `target`.
bool RunsAsOwner(const cdc::Table& table, const catalog::Table& target,
                 const mapping::TableMapping& mapping);

// Where the changes of a source table go.
struct Destination {
  catalog::TableName name;
  const state::TableRecord* known = nullptr;  // The target's record of the source table, if any.
};

// Plans `table` from the catalogs of both servers. Fails if the target cannot accept its changes,
// and with Retry::kInText if it can only in text. `source_connection` is used only to
// explain an error.
absl::StatusOr<TablePlan> PlanTable(pg::Connection& source_connection, const cdc::Table& table,
                                    const catalog::Catalog& source, const catalog::Catalog& target,
                                    const Destination& destination, bool binary,
                                    const mapping::TableMapping& mapping = {});

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_TABLE_PLAN_H_
