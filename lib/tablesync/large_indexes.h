// Finds the source's large indexes, so that the copy can build the largest first and in parallel.

#ifndef PGBARGE_LIB_TABLESYNC_LARGE_INDEXES_H_
#define PGBARGE_LIB_TABLESYNC_LARGE_INDEXES_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "lib/catalog/objects.h"
#include "lib/pg/connection.h"

namespace pgbarge::tablesync {

struct LargeIndex {
  int64_t pages = 0;
  // For a plain primary key or unique constraint: CREATE UNIQUE INDEX, and then ADD CONSTRAINT ...
  // USING INDEX. Adding the constraint directly would block the builds of the table's other
  // indexes. Both are empty for any other index.
  std::string build_sql;
  std::string adopt_sql;
};

// Keyed by the catalog address of the index's constraint if it has one, and else of the index.
using LargeIndexes = std::map<catalog::Address, LargeIndex>;

absl::StatusOr<LargeIndexes> ListLargeIndexes(pg::Connection& source);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_LARGE_INDEXES_H_
