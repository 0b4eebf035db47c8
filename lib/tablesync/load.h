#ifndef PGBARGE_LIB_TABLESYNC_LOAD_H_
#define PGBARGE_LIB_TABLESYNC_LOAD_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "lib/pg/connection.h"
#include "lib/tablesync/copy_plan.h"

namespace pgbarge::tablesync {

// Writes COPY data into a table of the target, within the caller's transaction.
//
// COPY cannot run inside a function, and so not with an owner's rights. A table that needs those
// gets its rows through a temporary table, a few megabytes at a time.
class Load {
 public:
  Load(pg::Connection& target, const CopyPlan& plan) : target_(target), plan_(plan) {}

  // With `freeze`, it truncates the table first.
  absl::Status Start(bool freeze);
  // Takes whole rows.
  absl::Status Put(absl::string_view rows);
  // Returns how many rows it has written.
  absl::StatusOr<uint64_t> Finish();

 private:
  absl::Status EndCopy(const std::string& next_sql);

  pg::Connection& target_;
  const CopyPlan& plan_;
  uint64_t staged_bytes_ = 0;
  uint64_t rows_ = 0;
};

// Whether `query` of `table` has a row. Call it within a transaction.
absl::StatusOr<bool> HasRows(pg::Connection& target, const catalog::Table& table,
                             const std::string& query);
// Whether the table has one. Call it outside a transaction.
absl::StatusOr<bool> HasAnyRow(pg::Connection& target, const catalog::Table& table);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_LOAD_H_
