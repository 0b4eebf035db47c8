// Drops on the target what a command has dropped on the source.
#ifndef PGBARGE_LIB_DDL_DROPS_H_
#define PGBARGE_LIB_DDL_DROPS_H_

#include "lib/capture/record.h"
#include "lib/ddl/baseline.h"

namespace pgbarge::ddl {

struct DropContext {
  TargetSchema& schema;
  Baseline& baseline;
  bool has_all_actions = true;  // Of the publication.
};

// Drops the carried objects of `record`, and forgets their descriptions. Refuses if that would take
// an object with it that only the target has, or rows of another replication. With `skips`, it only
// forgets.
absl::Status ApplyDrops(const capture::Record& record, const DropContext& context, bool skips);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_DROPS_H_
