// Table pgbarge.conflicts: the changes that were skipped, and the rows that were overwritten.
#ifndef PGBARGE_LIB_STATE_CONFLICTS_H_
#define PGBARGE_LIB_STATE_CONFLICTS_H_

#include <cstdint>
#include <set>
#include <string>

#include "lib/catalog/tables.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

// The values of column `resolution`, as SQL literals.
inline constexpr const char* kSkipped = "'skipped'";          // The source's change is lost.
inline constexpr const char* kOverwritten = "'overwritten'";  // The target's row is lost.
inline constexpr const char* kInserted = "'inserted'";        // An update became an insert.

// The columns of one conflict. They are SQL expressions, so that the server can format a row's
// values without sending them back and forth.
struct ConflictValues {
  std::string kind;
  std::string resolution;
  std::string commit_lsn;
  std::string key;       // A JSON object.
  std::string lost_row;  // A JSON object.
};

// Returns a query that selects one conflict for each row of the FROM clause `from`.
// kConflictColumns defines its columns.
std::string SelectConflictsSql(const ConflictValues& values, const std::string& from);
inline constexpr const char* kConflictColumns =
    "kind pg_catalog.text, resolution pg_catalog.text, commit_lsn pg_catalog.pg_lsn, "
    "key pg_catalog.json, lost_row pg_catalog.json";

// Returns the INSERT that records the rows of `query`, which comes from SelectConflictsSql().
std::string RecordConflictsSql(const std::string& slot, const catalog::TableName& table,
                               const std::string& query);

struct SkippedChanges {
  uint64_t inserts = 0;
  uint64_t updates = 0;
  uint64_t deletes = 0;
  uint64_t truncates = 0;
};

// Returns the INSERT that records a skipped transaction's changes to one table. It stores only
// counts, as the target may be unable to read the rows.
std::string RecordSkipSql(const std::string& slot, const catalog::TableName& table, Lsn commit_lsn,
                          const SkippedChanges& changes);

// Returns the tables in which an insert, update or transaction of the source was skipped.
absl::StatusOr<std::set<catalog::TableName>> ListTablesWithLosses(pg::Connection& target,
                                                                  const std::string& slot);
// Returns how many of the source's deletes have found no row in the table.
absl::StatusOr<uint64_t> CountMissedDeletes(pg::Connection& target, const std::string& slot,
                                            const catalog::TableName& table);
absl::StatusOr<int64_t> CountConflicts(pg::Connection& target, const std::string& slot);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_CONFLICTS_H_
