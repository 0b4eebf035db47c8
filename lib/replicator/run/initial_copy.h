// Runs the table sync of a replication: schema, rows, indexes and constraints.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_INITIAL_COPY_H_
#define PGBARGE_LIB_REPLICATOR_RUN_INITIAL_COPY_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/run/progress_tracker.h"
#include "lib/state/steps.h"
#include "lib/tablesync/copy.h"

namespace pgbarge::replicator {

// Runs the parts of the copy that the target has recorded as unfinished, and logs what each part
// took. `catch_up` must apply the stream up to the newest snapshot of any table; only then are
// foreign keys added. Tables that a schema change has overtaken, and then the foreign keys, are
// left to TableSync.
absl::Status FinishCopy(const Options& options, Servers& servers, const StartPlan& plan,
                        ProgressTracker& progress, absl::FunctionRef<absl::Status()> catch_up);

// The context in which rows are copied, which is in the encoding of values, and its options.
struct RowCopy {
  tablesync::CopyContext context;
  tablesync::CopyOptions options;
};
absl::StatusOr<RowCopy> PlanRowCopy(const Options& options, Servers& servers, const StartPlan& plan,
                                    ProgressTracker& progress);

// Creates the tables that were added after the initial copy, if the target lacks them.
absl::Status CreateLaterTables(const Options& options, Servers& servers, const StartPlan& plan,
                               ProgressTracker& progress);

// Whether the step is one that FinishCopy() has yet to run.
inline bool IsLeftOfCopy(const state::Step& step) {
  return step.problem.empty() && step.stage < state::Stage::kCutover;
}

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_INITIAL_COPY_H_
