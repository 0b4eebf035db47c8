// Decides whether a replication's schema changes are captured, and says why not.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_CAPTURE_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_CAPTURE_CHECKS_H_

#include <string>

#include "lib/capture/capture.h"
#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

Ddl ToOption(state::Ddl ddl);

// Sets the mode, `captures`, and what follows from them in `plan`. No I/O.
void PlanCapture(const Options& options, const Facts& facts, StartPlan& plan);

// Adds the finding "ddl_not_captured", if the mode asks for a capture that does not work. Its fix
// has the SQL that installs capture only `with_sql`, as that is long.
void CheckCapture(const Facts& facts, const StartPlan& plan, int source_version, bool with_sql,
                  Findings& findings);

// Returns the SQL with which a superuser makes capture work for the role of `installation`.
std::string AdministratorSql(const capture::Installation& installation, int source_version);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_CAPTURE_CHECKS_H_
