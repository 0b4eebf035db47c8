// Reads from the source's catalog what a TableMapping needs to know.
#ifndef PGBARGE_LIB_MAPPING_SOURCE_NAMES_H_
#define PGBARGE_LIB_MAPPING_SOURCE_NAMES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "lib/catalog/objects.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"

namespace pgbarge::mapping {

// Has `mapping` learn the source's names as they are now. Takes no round trip unless it reshapes.
absl::Status LearnSourceNames(pg::Connection& source, const TableMapping& mapping);

// As catalog::ListObjects(), with the identities, and any definitions, that the objects are to have
// on the target. Addresses and digests stay the source's.
absl::StatusOr<std::vector<catalog::Object>> ListSourceObjects(pg::Connection& source,
                                                               const TableMapping& mapping,
                                                               bool with_definitions = false);

// As catalog::ListRelations(), with the target's names.
absl::StatusOr<std::map<Oid, catalog::Relation>> ListSourceRelations(pg::Connection& source,
                                                                     const TableMapping& mapping);

}  // namespace pgbarge::mapping

#endif  // PGBARGE_LIB_MAPPING_SOURCE_NAMES_H_
