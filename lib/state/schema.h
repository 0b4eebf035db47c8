// Schema `pgbarge` on the target: its format version and its migrations.
#ifndef PGBARGE_LIB_STATE_SCHEMA_H_
#define PGBARGE_LIB_STATE_SCHEMA_H_

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::state {

// Brings an installed schema up to this release's format, and refuses a newer one.
// False, with nothing changed, if none is installed.
absl::StatusOr<bool> OpenSchema(pg::Connection& target);

// Within the caller's transaction, installs or upgrades the schema. Other callers wait until that
// transaction ends. True if it had to create the schema itself, and not only the tables in it.
absl::StatusOr<bool> InstallSchema(pg::Connection& target);

// Removes the tables, and with `drop_schema` the schema, unless they hold a replication or
// conflict.
absl::Status RemoveSchemaIfUnused(pg::Connection& target, bool drop_schema);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_SCHEMA_H_
