// Decides which objects of a record a replication carries, and pairs each with what is stored.
#ifndef PGBARGE_LIB_DDL_SELECTION_H_
#define PGBARGE_LIB_DDL_SELECTION_H_

#include <set>
#include <vector>

#include "lib/capture/record.h"
#include "lib/ddl/alteration.h"
#include "lib/state/tables.h"

namespace pgbarge::ddl {

struct Selected {
  std::vector<ObjectChange> changes;
  std::vector<Json> left_out;  // They are or need a table that is not selected.
  std::set<Oid> tables;        // Those of the record's tables that are carried.
  std::set<Oid> new_tables;    // Those of `tables` that were not carried before.
};

// Loads into `baseline` what the record refers to. `known` has the replicated tables.
absl::StatusOr<Selected> SelectObjects(const capture::Record& record, const state::Tables& known,
                                       TargetSchema& schema, Baseline& baseline);

}  // namespace pgbarge::ddl

#endif  // PGBARGE_LIB_DDL_SELECTION_H_
