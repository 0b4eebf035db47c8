// Writes the rows of an initial copy into a target table, and checks whether a table is empty.
#ifndef PGBARGE_LIB_TABLESYNC_LOAD_H_
#define PGBARGE_LIB_TABLESYNC_LOAD_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"
#include "lib/tablesync/copy_plan.h"

namespace pgbarge::tablesync {

// Writes COPY data into a target table, within the caller's transaction.
//
// COPY cannot run inside a function, so it cannot run as the table's owner
// (lib/catalog/as_owner.h). A table that needs this gets its rows through a temporary table, a few
// megabytes at a time.
class TableLoader {
 public:
  TableLoader(pg::Connection& target, const CopyPlan& plan) : target_(target), plan_(plan) {}

  // Starts the COPY. With `freeze`, truncates the table first and uses COPY FREEZE.
  absl::Status Start(bool freeze);
  // Sends COPY data, which must end at the end of a row.
  absl::Status Put(absl::string_view rows);
  // Ends the COPY, and returns the number of rows written.
  absl::StatusOr<uint64_t> Finish();

 private:
  absl::Status EndCopy(const std::string& next_sql);

  pg::Connection& target_;
  const CopyPlan& plan_;
  uint64_t staged_bytes_ = 0;
  uint64_t rows_ = 0;
};

// Whether `query`, which reads `table`, returns a row. Runs as the table's owner if need be. Call
// it inside a transaction.
absl::StatusOr<bool> HasRows(pg::Connection& target, const catalog::Table& table,
                             const std::string& query);
// Whether `table` has any row that meets the condition `own_rows`, if there is one. Call it outside
// a transaction.
absl::StatusOr<bool> HasAnyRow(pg::Connection& target, const catalog::Table& table,
                               const std::string& own_rows);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_LOAD_H_
