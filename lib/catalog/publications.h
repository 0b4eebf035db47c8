// Publications, and the tables that could be in one.
#ifndef PGBARGE_LIB_CATALOG_PUBLICATIONS_H_
#define PGBARGE_LIB_CATALOG_PUBLICATIONS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// The OID of each publication in the database, by name.
absl::StatusOr<std::map<std::string, Oid>> ListPublications(pg::Connection& connection);

struct PublishedTable {
  TableName name;
  std::set<std::string> columns;  // Empty means all.
};

absl::StatusOr<std::vector<PublishedTable>> ListPublishedTables(pg::Connection& connection,
                                                                const std::string& publication);

struct UserTable {
  enum class Identity {
    kUsable,
    // With these two, UPDATE and DELETE fail on the source once the table is published.
    kMissing,
    kVirtualColumn,
    // Before PostgreSQL 18 the stream leaves out a generated key column, so rows cannot be matched.
    kGeneratedKey,
  };

  TableName name;
  Identity identity = Identity::kUsable;
};

// The logged tables that hold users' rows: partitions rather than their parents, and neither
// pgbarge's own nor those whose rows belong to an extension.
absl::StatusOr<std::vector<UserTable>> ListUserTables(pg::Connection& connection);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_PUBLICATIONS_H_
