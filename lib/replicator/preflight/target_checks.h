// Checks that the target's tables can take the changes of the source's.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_TARGET_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_TARGET_CHECKS_H_

#include <optional>
#include <string>

#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Checks the columns, types and privileges of the plan's tables. Returns why values must travel as
// text, if they must.
absl::StatusOr<std::optional<std::string>> CheckTargetTables(Servers& servers, const Facts& facts,
                                                             const StartPlan& plan,
                                                             Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_TARGET_CHECKS_H_
