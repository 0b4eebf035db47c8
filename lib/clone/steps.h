#ifndef PGBARGE_LIB_CLONE_STEPS_H_
#define PGBARGE_LIB_CLONE_STEPS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/clone/job.h"
#include "lib/state/steps.h"

namespace pgbarge::clone {

// The step's SQL for a message, without the passwords that it may hold.
std::string ShownSql(const state::Step& step);

// Makes a copied table ready for queries.
state::Step VacuumStep(Oid oid, const catalog::TableName& name, bool is_partitioned);

// Runs `steps` and rolls them back. Of a large schema it tries only as many as the target's lock
// table has room for.
absl::Status Rehearse(const Job& job, const std::vector<state::Step>& steps);

// Runs those of the recorded `steps` that are in the given stages, each exactly once. A foreign key
// that the rows break is added NOT VALID, and recorded as a problem.
absl::Status RunSteps(const Job& job, const std::vector<state::Step>& steps, state::Stage first,
                      state::Stage last);

}  // namespace pgbarge::clone

#endif  // PGBARGE_LIB_CLONE_STEPS_H_
