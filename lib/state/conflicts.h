// Table pgbarge.conflicts: what was passed over or overwritten.
#ifndef PGBARGE_LIB_STATE_CONFLICTS_H_
#define PGBARGE_LIB_STATE_CONFLICTS_H_

#include <cstdint>
#include <set>
#include <string>

#include "lib/catalog/tables.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

// Resolutions, as SQL.
inline constexpr const char* kSkipped = "'skipped'";          // The source's change is lost.
inline constexpr const char* kOverwritten = "'overwritten'";  // The target's row is lost.
inline constexpr const char* kInserted = "'inserted'";        // An update became an insert.

// SQL expressions, so that the server can spell a row's values without sending them back and forth.
struct ConflictValues {
  std::string kind;
  std::string resolution;
  std::string commit_lsn;
  std::string key;       // A JSON object.
  std::string lost_row;  // A JSON object.
};

// The query for a conflict for each row of `from`, which follows the word FROM, and the definitions
// of its columns.
std::string SelectConflictsSql(const ConflictValues& values, const std::string& from);
inline constexpr const char* kConflictColumns =
    "kind pg_catalog.text, resolution pg_catalog.text, commit_lsn pg_catalog.pg_lsn, "
    "key pg_catalog.json, lost_row pg_catalog.json";

// The statement that records the rows of such a query.
std::string RecordConflictsSql(const std::string& slot, const catalog::TableName& table,
                               const std::string& query);

struct SkippedChanges {
  uint64_t inserts = 0;
  uint64_t updates = 0;
  uint64_t deletes = 0;
  uint64_t truncates = 0;
};

// The statement that records what a skipped transaction had for one table. Only counts, as the
// target may be unable to read its rows.
std::string RecordSkipSql(const std::string& slot, const catalog::TableName& table, Lsn commit_lsn,
                          const SkippedChanges& changes);

// The tables in which a source's insert, update or transaction was passed over.
absl::StatusOr<std::set<catalog::TableName>> ListTablesWithLosses(pg::Connection& target,
                                                                  const std::string& slot);
absl::StatusOr<int64_t> CountConflicts(pg::Connection& target, const std::string& slot);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_CONFLICTS_H_
