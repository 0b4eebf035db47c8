// Checks that tables can be copied.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_COPY_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_COPY_CHECKS_H_

#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Checks that the source lets pgbarge read the plan's tables, which must all be in `to_copy`, and
// that those of them that the target has are empty.
absl::Status CheckCanCopy(Servers& servers, const Facts& facts, const StartPlan& plan,
                          Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_COPY_CHECKS_H_
