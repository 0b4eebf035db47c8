// Turns the dump of the source's schema into that of the schema which the target is to have. No
// I/O.
#ifndef PGBARGE_LIB_TABLESYNC_MAPPED_SCHEMA_H_
#define PGBARGE_LIB_TABLESYNC_MAPPED_SCHEMA_H_

#include <vector>

#include "lib/mapping/table_mapping.h"
#include "lib/source/filters.h"
#include "lib/tablesync/schema_plan.h"

namespace pgbarge::tablesync {

// Gives the entries and large indexes of `schema` the target's names and the columns of shares, and
// takes the `hidden` columns out of their tables.
void MapSchema(const mapping::TableMapping& mapping,
               const std::vector<source::HiddenObject>& hidden, SourceSchema& schema);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_MAPPED_SCHEMA_H_
