// Checks that the target has followed the source's renames and moves of tables.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_PLACEMENT_H_
#define PGBARGE_LIB_REPLICATOR_RUN_PLACEMENT_H_

#include <set>

#include "lib/source/table_survey.h"
#include "lib/state/replication.h"
#include "lib/state/tables.h"

namespace pgbarge::replicator {

// Refuses, with the SQL for the target, if a query of one of `tables` or of its parent would find
// other rows there than on the source. `known` has all replicated tables.
//
// Under --ddl=off, the target may keep a table under its old name or parent. Returns those that it
// keeps under their old name.
absl::StatusOr<std::set<Oid>> CheckPlacement(pg::Connection& source, pg::Connection& target,
                                             const state::Replication& replication,
                                             const state::Tables& known,
                                             const state::Tables& tables,
                                             const source::TableSurvey& survey);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_PLACEMENT_H_
