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

// How one table's rows get to its namesake on the target.
struct CopyPlan {
  // The COPY TO for one of the `parts`.
  std::string ReadSql(size_t part) const;
  source::Access access() const {
    return needs_query || parts > 1 ? source::Access::kQuery : source::Access::kCopy;
  }
  // The target's rows that must not be there before the copy, to follow FROM.
  std::string TargetRowsSql() const { return target.OnlySql() + " " + extension_filter; }

  catalog::Table source;
  catalog::Table target;
  // The copied columns as quoted lists, in the same order.
  std::string source_columns;
  std::string target_columns;
  std::string row_filter;
  // For an extension's table: the WHERE clause for the rows that the extension does not bring.
  std::string extension_filter;
  bool needs_query = false;
  bool binary = true;
  bool may_truncate = false;

  // Whether writing the rows can run code of the table's owner. They are then read in text, into a
  // table with these column definitions, from which the owner selects these values.
  bool runs_as_owner = false;
  std::string staged_columns;
  std::string staged_values;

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

// Largest first. `source` is in the snapshot to copy from. A table above `split_size` is split into
// a multiple of `connections` parts.
absl::StatusOr<std::vector<CopyPlan>> PlanCopies(pg::Connection& source, pg::Connection& target,
                                                 const std::vector<source::PublishedTable>& tables,
                                                 const mapping::TableMapping& mapping,
                                                 uint64_t split_size, size_t connections);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_COPY_PLAN_H_
