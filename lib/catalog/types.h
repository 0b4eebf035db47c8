#ifndef PGBARGE_LIB_CATALOG_TYPES_H_
#define PGBARGE_LIB_CATALOG_TYPES_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::catalog {

struct Type {
  // The type under any domains, and its qualified name.
  Oid base_oid = 0;
  std::string base_sql;
  // Two types, on any two servers, read each other's binary values rightly if this is the same for
  // both. The server itself hardly checks: it loads an int4 into a float4 as garbage.
  // Empty if some part of the type has no binary form, or has one that holds a local OID.
  std::string binary_form;
};

// Has an entry for each of `oids`; that of a dropped type is all empty.
absl::StatusOr<absl::flat_hash_map<Oid, Type>> DescribeTypes(pg::Connection& connection,
                                                             const std::vector<Oid>& oids);

}  // namespace pgbarge::catalog

#endif  // PGBARGE_LIB_CATALOG_TYPES_H_
