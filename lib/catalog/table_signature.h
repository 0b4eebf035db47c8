// The traces that DDL leaves when it changes a table's rows unseen by the stream.

#ifndef PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_
#define PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// For each of `tables` that exists, a text to compare with a later one from the same server. A
// stored format.
absl::StatusOr<std::map<Oid, std::string>> DescribeStorage(pg::Connection& connection,
                                                           const std::vector<Oid>& tables);

// Whether DDL may have rewritten the rows, or put other values under the name of a column, a field
// or an enum label.
bool WasAltered(const std::string& before, const std::string& after);

// Whether it may have been outside a publication that does not list it, by being unlogged, detached
// or in another schema. Also true after TRUNCATE, VACUUM FULL or a change of partitions.
bool MayHaveLeftPublication(const std::string& before, const std::string& after);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_
