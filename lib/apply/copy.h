#ifndef PGBARGE_LIB_APPLY_COPY_H_
#define PGBARGE_LIB_APPLY_COPY_H_

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "lib/apply/operation.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Writes inserts that share a plan with one COPY, in the stream's format, passing each value's
// bytes straight through. Call it inside a transaction.
absl::Status CopyRows(pg::Connection& target, absl::Span<const Operation* const> inserts);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_COPY_H_
