// Adds the foreign keys that had to wait for their tables' rows.
#ifndef PGBARGE_LIB_DDL_OWED_KEYS_H_
#define PGBARGE_LIB_DDL_OWED_KEYS_H_

#include <string>

#include "lib/ddl/merge.h"
#include "lib/pg/shared_connection.h"

namespace pgbarge::ddl {

// Creates and validates each owed foreign key (state/objects.h), in a transaction of its own. Call
// it between two batches, once all tables are at the applied LSN. A key that the rows violate is
// left NOT VALID, and recorded as a step that was given up.
//
// The keys' texts come from the source's present catalog, since names may have changed meanwhile.
// So it can fail while a rename is still to be applied.
absl::Status AddOwedKeys(pg::SharedConnection& source, pg::Connection& target,
                         const std::string& slot, const Policy& policy);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_OWED_KEYS_H_
