// Detects DDL that changes a table's rows without logical decoding sending the change, such as a
// rewriting ALTER TABLE. It compares two signatures of the table, taken at different times.

#ifndef PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_
#define PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

// Returns the signature of each of `tables` that exists. It is comparable only with one from the
// same server. Signatures are stored, so their format must not change.
absl::StatusOr<std::map<Oid, std::string>> ReadSignatures(pg::Connection& connection,
                                                          const std::vector<Oid>& tables);

// Whether DDL between two signatures may have rewritten the rows, or made the name of a column, a
// composite's field or an enum label refer to other values.
bool WasAltered(const std::string& before, const std::string& after);

// Whether, between two signatures, the table may have been outside a publication that does not list
// it by name: by being unlogged, detached or in another schema. Also true after TRUNCATE, VACUUM
// FULL or a change of partitions.
bool MayHaveLeftPublication(const std::string& before, const std::string& after);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TABLE_SIGNATURE_H_
