// Schema `pgbarge` on the target: its format version and its migrations.
#ifndef PGBARGE_LIB_STATE_SCHEMA_H_
#define PGBARGE_LIB_STATE_SCHEMA_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::state {

// Returns the format version, or 0 if the schema is not installed. Refuses a format that this
// release cannot read.
absl::StatusOr<int> InstalledVersion(pg::Connection& target);

// Runs `body` in a transaction, on a schema of this release's format.
absl::Status InTransaction(pg::Connection& target, absl::FunctionRef<absl::Status()> body);

// Brings an installed schema up to this release's format. False, with nothing changed, if none is
// installed.
absl::StatusOr<bool> OpenSchema(pg::Connection& target);

// Removes the tables, and the schema if pgbarge made it. False if they stay: they hold a
// replication or conflict, belong to another role, or something depends on them. Runs within the
// caller's transaction, and other callers wait until that ends.
absl::StatusOr<bool> RemoveSchemaIfUnused(pg::Connection& target);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_SCHEMA_H_
