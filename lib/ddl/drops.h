// Drops on the target what a command has dropped on the source.
#ifndef PGBARGE_LIB_DDL_DROPS_H_
#define PGBARGE_LIB_DDL_DROPS_H_

#include "lib/capture/record.h"
#include "lib/ddl/baseline.h"
#include "lib/mapping/table_mapping.h"
#include "lib/state/tables.h"

namespace pgbarge::ddl {

struct DropContext {
  TargetSchema& schema;
  Baseline& baseline;
  bool has_all_actions = true;  // Of the publication.
  const mapping::TableMapping& mapping;
  const state::Tables& known;
};

// Drops the carried objects of `record`, and forgets their descriptions. Refuses if that would take
// an object with it that only the target has, or rows of another replication. Under --shared-by, an
// object that another source has too goes with the last. With `skips`, it only forgets.
absl::Status ApplyDrops(const capture::Record& record, const DropContext& context, bool skips);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_DROPS_H_
