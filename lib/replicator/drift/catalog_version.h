// Tells in a few milliseconds whether the checks of a cutover could have another result than
// before.
#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_CATALOG_VERSION_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_CATALOG_VERSION_H_

#include <string>

#include "lib/pg/connection.h"

namespace pgbarge::replicator {

// Returns a value that changes with any DDL in the database, except on temporary tables; with its
// settings; and with its prepared transactions.
absl::StatusOr<std::string> ReadCatalogVersion(pg::Connection& server);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_CATALOG_VERSION_H_
