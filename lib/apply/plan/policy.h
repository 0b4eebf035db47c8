// The user's choices about how changes are applied.
#ifndef PGBARGE_LIB_APPLY_PLAN_POLICY_H_
#define PGBARGE_LIB_APPLY_PLAN_POLICY_H_

#include <string>

#include "lib/mapping/table_mapping.h"

namespace pgbarge::apply {

// What happens when a change violates a unique or exclusion constraint on the target. An update or
// delete of a missing row never stops replication.
enum class OnConflict {
  kStop,
  kSkip,       // The target's row stays.
  kOverwrite,  // The source's row wins. An update of a missing row inserts it, if it is complete.
};

struct Policy {
  std::string slot;  // Conflicts are recorded under this name.
  OnConflict on_conflict = OnConflict::kStop;
  bool row_by_row = false;  // Nothing is merged, or applied early.
  mapping::TableMapping mapping;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_POLICY_H_
