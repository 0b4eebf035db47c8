// Works out which replicated tables leave or get another filter: under --reselect, and when their
// columns have changed without capture.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESELECTION_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESELECTION_H_

#include <set>

#include "absl/status/status.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/facts.h"
#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Whether the plan has another selection or mapping than the target remembers.
bool IsReselected(const Facts& facts, const StartPlan& plan);

// Sets `plan.requests`, with those that the target has stored, and `plan.to_republish`. Adds a
// blocker for a change that cannot be made. New tables are left to the usual checks.
absl::Status PlanReselection(Servers& servers, const Facts& facts, StartPlan& plan,
                             Findings& findings);

// Refuses unless a copy may replace the rows of each of the `published` tables.
absl::Status CheckMayCopyAgain(Servers& servers, const state::Replication& replication,
                               const std::vector<source::PublishedTable>& published);

// Refuses once a cutover has made the target the only copy of what is written there. `action`
// follows "cannot".
absl::Status CheckNotCutOver(Servers& servers, const state::Replication& replication,
                             absl::string_view action);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESELECTION_H_
