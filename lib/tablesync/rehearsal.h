// Divides the dry run of a schema into transactions, as each holds a lock on all that it creates.
// Does no I/O.
#ifndef PGBARGE_LIB_TABLESYNC_REHEARSAL_H_
#define PGBARGE_LIB_TABLESYNC_REHEARSAL_H_

#include <set>
#include <vector>

#include "lib/tablesync/schema_plan.h"

namespace pgbarge::tablesync {

enum class Rehearsal {
  kEverything,
  // Beyond the first round, it leaves out the tables and indexes that no other step needs. The copy
  // is about to create those, and would meet an error in them before it has read many rows.
  kBeforeCopy,
};

// Returns rounds of at most `room` steps, by their indexes. Each has all that its steps need. A
// step is left out if it needs more, or works on a table that the target has already and may be
// using.
std::vector<std::set<size_t>> PlanRounds(const SchemaPlan& plan, size_t room, Rehearsal rehearsal);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_REHEARSAL_H_
