// Finds pg_dump, and runs it to read the source's schema.
#ifndef PGBARGE_LIB_TABLESYNC_DUMP_H_
#define PGBARGE_LIB_TABLESYNC_DUMP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "lib/tablesync/dump_toc.h"

namespace pgbarge::tablesync {

// The path of the oldest pg_dump that can read the source. If `given` is set, only that is tried.
absl::StatusOr<std::string> FindPgDump(const std::string& given, const pg::Connection& source);

// Dumps the schema of the database that `source` is connected to, in its client encoding. Leaves
// out publications, subscriptions, pgbarge's own objects and the `excluded` tables. Money constants
// are formatted for `lc_monetary`. If a table is locked, pg::LostLockWait() holds for the error.
absl::StatusOr<std::vector<TocEntry>> DumpSchema(const std::string& pg_dump,
                                                 const pg::Connection& source,
                                                 const std::string& lc_monetary,
                                                 const std::vector<catalog::TableName>& excluded);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_DUMP_H_
