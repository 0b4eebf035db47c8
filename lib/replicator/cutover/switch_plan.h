// Finds PgBouncer's entries for the source, and checks before and after that they can be and are
// switched.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCH_PLAN_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCH_PLAN_H_

#include "lib/replicator/cutover/switch_record.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// Returns InvalidArgument for an option that is wrong. Contacts no server.
absl::Status CheckPgBouncerOptions(const PgBouncerOptions& options, bool is_dry_run);

// Returns the record of a switch that has not begun. Changes nothing.
absl::StatusOr<SwitchRecord> PlanSwitch(PgBouncer& pgbouncer, const PgBouncerOptions& options,
                                        Servers& servers, Findings& findings);

// Refuses unless each of the record's entries now leads to the target.
absl::Status CheckSwitched(PgBouncer& pgbouncer, const PgBouncerOptions& options,
                           const SwitchRecord& record, const pg::Connection& target);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCH_PLAN_H_
