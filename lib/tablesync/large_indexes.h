// The indexes that take long enough to be worth scheduling.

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
  // Adding a key locks out the builds of the table's other indexes. So where a key is nothing but
  // its index, these build that beside them, and then make it the key.
  std::string build_sql;
  std::string adopt_sql;
};

// By the address of the index, or of its constraint.
using LargeIndexes = std::map<catalog::Address, LargeIndex>;

absl::StatusOr<LargeIndexes> ListLargeIndexes(pg::Connection& source);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_LARGE_INDEXES_H_
