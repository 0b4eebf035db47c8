// Gives what capture has described the target's names and columns. All other code in this folder,
// and the stored descriptions, know only those.
#ifndef PGBARGE_LIB_DDL_MAPPED_RECORDS_H_
#define PGBARGE_LIB_DDL_MAPPED_RECORDS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "lib/capture/record.h"
#include "lib/ddl/description.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"

namespace pgbarge::ddl {

// Has `mapping` learn of the `objects`, and then maps them. A table gets a description of each
// column that pgbarge fills. No I/O.
void MapDescriptions(const mapping::TableMapping& mapping, std::vector<Json>& objects);

// Does the same for all that `record` names.
void MapRecord(const mapping::TableMapping& mapping, capture::Record& record);

// As capture::DescribeAgain(), and mapped.
absl::StatusOr<Json> DescribeForTarget(pg::Connection& source, const mapping::TableMapping& mapping,
                                       const Json& description);

// The name that a schema has on the source.
std::string SourceNameOf(const Json& schema);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_MAPPED_RECORDS_H_
