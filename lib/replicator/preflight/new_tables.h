// Decides which tables that are new on the source a resuming replication adds and copies.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_NEW_TABLES_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_NEW_TABLES_H_

#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Adds to `plan` each new table that can be published and copied, and warns of the others.
absl::Status PlanNewTables(Servers& servers, const Facts& facts, StartPlan& plan,
                           Findings& findings);

// With capture: moves the tables that the target does not know to `plan.to_announce`.
void PlanAnnouncements(const Facts& facts, StartPlan& plan);

// Takes a new table out of `plan` again, and warns that `reason` keeps it from being copied.
void LeaveOut(const source::PublishedTable& table, const Finding& reason, StartPlan& plan,
              Findings& findings);

// Takes all new tables out of `plan`, without a warning.
void LeaveOutNewTables(StartPlan& plan);

// Warns of each new table in `plan`, for a command that will not add it.
void ReportNewTables(const Preflight& preflight, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_NEW_TABLES_H_
