// Plans the initial copy of each table: its columns, the COPY format, and how it is split into
// parts.
#ifndef PGBARGE_LIB_TABLESYNC_COPY_PLAN_H_
#define PGBARGE_LIB_TABLESYNC_COPY_PLAN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/catalog/types.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "lib/source/publications.h"
#include "lib/source/snapshot.h"
#include "lib/state/tables.h"

namespace pgbarge::tablesync {

// How the rows of one source table are copied to its target table.
struct CopyPlan {
  // Returns the COPY TO statement that reads part number `part`, counted from 0.
  std::string ReadSql(size_t part) const;
  source::Access access() const {
    return needs_query || parts > 1 ? source::Access::kQuery : source::Access::kCopy;
  }
  // Returns the text after FROM that selects the target rows that must not exist before the copy.
  std::string TargetRowsSql() const { return target.OnlySql() + " " + TargetFilterSql(); }
  std::string TargetFilterSql() const {
    return own_rows.empty() ? extension_filter : "WHERE " + own_rows;
  }
  bool is_staged() const { return runs_as_owner || !staged_join.empty(); }

  catalog::Table source;
  catalog::Table target;
  std::vector<std::string> sent_columns;  // As from SentColumns().
  // The copied columns as quoted lists, in the same order.
  std::string source_columns;
  std::string target_columns;
  std::string row_filter;
  std::string own_rows;  // As from TableMapping::OwnRowsSql().
  bool is_of_extension = false;
  // For an extension's configuration table: the WHERE clause that selects the rows that users
  // added.
  std::string extension_filter;
  bool needs_query = false;  // Whether the rows must be read with COPY (SELECT ...).
  bool binary = true;
  bool may_truncate = false;
  // Whether the transaction that loads the table also deletes the rows that it has.
  bool replaces = false;

  // Whether writing the rows can run code of the table's owner. They are then copied as text into a
  // temporary table defined by `staged_columns`, and the owner inserts `staged_values` from there.
  bool runs_as_owner = false;
  std::string staged_columns;
  std::string staged_values;
  std::string staged_join;  // A JOIN clause, whose columns `staged_values` may read. It also has
                            // the rows staged.

  state::CopyCounts counts;
  uint64_t pages = 0;
  size_t parts = 1;
};

// Plans the copy of `table` as far as the two catalogs decide it: the columns and the format.
// Refuses if the target lacks the table or a column. Does no I/O.
absl::StatusOr<CopyPlan> PlanColumns(const source::PublishedTable& table,
                                     const catalog::Catalog& source, const catalog::Catalog& target,
                                     const mapping::TableMapping& mapping);

// Into how many ranges of pages the table of `plan` is split. A table above `split_size` bytes gets
// a multiple of `connections`, but never more parts than it has pages.
size_t CountParts(const CopyPlan& plan, uint64_t split_size, size_t connections);

// Plans the copy of each of `tables`, and returns the largest first. `source` must be in the
// snapshot to copy from.
absl::StatusOr<std::vector<CopyPlan>> PlanCopies(pg::Connection& source, pg::Connection& target,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const mapping::TableMapping& mapping,
                                                 uint64_t split_size, size_t connections);

// Returns the names of those columns of the source's `table` that are published.
std::vector<std::string> SentColumns(const source::PublishedTable& published,
                                     const catalog::Table& table);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_COPY_PLAN_H_
