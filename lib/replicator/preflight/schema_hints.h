// Finds the DDL that the target must repeat before it can take the changes of one table.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SCHEMA_HINTS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SCHEMA_HINTS_H_

#include <string>

#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "lib/state/tables.h"

namespace pgbarge::replicator {

// Returns the statements that give the target's table the columns, types, enum labels and NULLs
// that the source's `table` has now. Empty if it has them all.
absl::StatusOr<std::string> FindDdlToRepeat(pg::Connection& source, pg::Connection& target,
                                            Oid table, const state::TableRecord& known,
                                            const mapping::TableMapping& mapping);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SCHEMA_HINTS_H_
