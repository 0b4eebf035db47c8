// Steps are planned once, and DDL may overtake them while the rows are copied. The target then
// lacks what the source has in their place, which a cutover reports as drift.

#ifndef PGBARGE_LIB_TABLESYNC_OUTDATED_DDL_H_
#define PGBARGE_LIB_TABLESYNC_OUTDATED_DDL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/state/steps.h"
#include "lib/tablesync/context.h"

namespace pgbarge::tablesync {

// Gives up a step for good. The lack of its object is then drift, also if the DDL is taken back.
absl::Status DropStep(pg::Connection& target, const std::string& slot, const state::Step& step);

// Drops the steps of each table that was renamed on the target, as another may have its name by
// now. It is still vacuumed.
absl::Status DropStepsOfRenamed(pg::Connection& target, const std::string& slot,
                                std::vector<state::Step>& steps);

// Whether the source has dropped or altered what the step was to create. Slow, and so only for one
// that has failed.
absl::StatusOr<bool> IsStale(const Job& job, pg::Connection& target, const state::Step& step);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_OUTDATED_DDL_H_
