#ifndef PGBARGE_LIB_TABLESYNC_DDL_RUNNER_H_
#define PGBARGE_LIB_TABLESYNC_DDL_RUNNER_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/state/steps.h"
#include "lib/tablesync/context.h"

namespace pgbarge::tablesync {

// The step's SQL for a message, without the passwords that it may hold.
std::string ShownSql(const state::Step& step);

// Makes a copied table ready for queries.
state::Step VacuumStep(Oid oid, const catalog::TableName& name, bool is_partitioned);

// Runs `steps` and rolls them back. Of a large schema it tries only as many as the target's lock
// table has room for.
absl::Status DryRun(const Job& job, const std::vector<state::Step>& steps);

// Runs those of the recorded `steps` that are in the given stages, each exactly once. A foreign key
// that the rows break is added NOT VALID, and recorded as a problem.
absl::Status RunSteps(const Job& job, const std::vector<state::Step>& steps, state::Stage first,
                      state::Stage last);

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_DDL_RUNNER_H_
