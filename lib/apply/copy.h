// Inserts by COPY, in the stream's format, with each value's bytes passed straight through.
#ifndef PGBARGE_LIB_APPLY_COPY_H_
#define PGBARGE_LIB_APPLY_COPY_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "lib/apply/merge.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Two statements, for use inside a transaction. Binary COPY would misread values for a column that
// was altered since the plan was made. So the first reports the columns' present types, and its
// lock keeps them so.
std::string StartCopySql(const TablePlan& plan);
// `description` is the result of that first statement.
absl::Status CheckColumnTypes(const pg::Result& description, const TablePlan& plan);
// Sends all the data of one COPY.
absl::Status SendCopyRows(pg::Connection& target, const TablePlan& plan,
                          absl::Span<const Row* const> rows);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_COPY_H_
