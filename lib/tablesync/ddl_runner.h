// Runs the planned DDL of an initial copy on the target. A "step" is the DDL for one object, and is
// stored in table pgbarge.steps until it has run.
#ifndef PGBARGE_LIB_TABLESYNC_DDL_RUNNER_H_
#define PGBARGE_LIB_TABLESYNC_DDL_RUNNER_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/state/steps.h"
#include "lib/tablesync/context.h"
#include "lib/tablesync/rehearsal.h"

namespace pgbarge::tablesync {

// Returns the SQL of `step` for a message, with any passwords hidden.
std::string ShownSql(const state::Step& step);

// Returns the step that vacuums and analyzes a copied table. A partitioned table is only analyzed.
state::Step VacuumStep(Oid oid, const catalog::TableName& name, bool is_partitioned);

// Runs the plan's steps in transactions that begin with `first_sql` and are rolled back, to find
// errors before the copy. Returns why each optional step that fails does so, by its index.
absl::StatusOr<std::map<size_t, std::string>> DryRun(const CopyContext& context,
                                                     const SchemaPlan& plan,
                                                     const std::string& first_sql,
                                                     Rehearsal rehearsal);

// Runs stored `steps` within the caller's transaction, on a session of CopyContext.
absl::Status RunInOpenTransaction(pg::Connection& target, const std::vector<state::Step>& steps);

// Runs the stored `steps` of the stages `first` to `last`, each exactly once. A foreign key that
// the rows violate is added NOT VALID, and recorded as a problem.
absl::Status RunSteps(const CopyContext& context, const std::vector<state::Step>& steps,
                      state::Stage first, state::Stage last);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_DDL_RUNNER_H_
