// Rewrites or skips planned DDL that no longer fits, because of schema changes during the initial
// copy.
//
// The copy plans its indexes, constraints and other steps at the start. If one is skipped, the
// target lacks that object, which status and cutover report as drift.

#ifndef PGBARGE_LIB_TABLESYNC_OUTDATED_DDL_H_
#define PGBARGE_LIB_TABLESYNC_OUTDATED_DDL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/state/steps.h"
#include "lib/tablesync/context.h"

namespace pgbarge::tablesync {

// Removes `step` for good. Its object is reported as drift from then on, even if the source's DDL
// is undone.
absl::Status DropStep(pg::Connection& target, const std::string& slot, const state::Step& step);

// Rewrites the stored `steps` for each table that the user has renamed on the target during the
// copy. Another table may have its old name by now.
absl::Status FollowRenames(pg::Connection& target, const std::string& slot,
                           std::vector<state::Step>& steps);

// Whether the source has dropped or altered the object that `step` creates. It reads the whole
// catalog, so call it only for a step that has failed.
absl::StatusOr<bool> IsStepOutdated(const CopyContext& context, pg::Connection& target,
                                    const state::Step& step);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_OUTDATED_DDL_H_
