// What it takes to give a target table new rows in place of those that it has.
#ifndef PGBARGE_LIB_TABLESYNC_REPLACE_H_
#define PGBARGE_LIB_TABLESYNC_REPLACE_H_

#include <string>
#include <vector>

#include "lib/catalog/tables.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"

namespace pgbarge::tablesync {

// Refuses if the table has data that the source could not give back: columns that are not among
// `source_columns`, rows of another replication that no `shares` tell apart or, unless the
// publication `has_all_actions`, rows that the source has deleted.
absl::Status CheckMayReplace(pg::Connection& target, const std::string& slot,
                             const catalog::Table& table,
                             const std::vector<std::string>& source_columns,
                             const std::vector<mapping::Share>& shares, bool has_all_actions);

// Returns the columns of `table` that store values which come neither from `source_columns` nor
// from `shares`.
std::vector<std::string> OwnColumns(const catalog::Table& table,
                                    const std::vector<std::string>& source_columns,
                                    const std::vector<mapping::Share>& shares);

// The refusal for a table of which the target has `count` rows more than the source has given it.
absl::Status HasOwnRows(const catalog::TableName& table, uint64_t count);

// Call it within a transaction.
absl::StatusOr<uint64_t> CountRows(pg::Connection& target, const catalog::Table& table,
                                   const std::string& own_rows);

// Returns `statement`, which reads or writes `table`, so that it runs as the owner if need be.
std::string WithTableRights(const catalog::Table& table, const std::string& statement);

// The source's rows may break a constraint that is NOT VALID, which the target would enforce on
// each of them. These statements drop the table's own such constraints, and add them again.
struct UncheckedConstraints {
  std::string drop_sql;
  std::string restore_sql;
};
absl::StatusOr<UncheckedConstraints> FindUncheckedConstraints(pg::Connection& target,
                                                              const catalog::Table& table);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_REPLACE_H_
