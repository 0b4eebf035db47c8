// Plans and records the tables that a session adds to a replication: all of them at the first
// start, and later those that are new on the source.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_ADD_TABLES_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_ADD_TABLES_H_

#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "lib/replicator/preflight/start_plan.h"
#include "lib/state/steps.h"
#include "lib/tablesync/context.h"
#include "lib/tablesync/rehearsal.h"

namespace pgbarge::replicator {

// What the target is to record about the added tables, in one transaction.
struct AddedTables {
  state::Tables tables;
  std::vector<state::Step> steps;           // The statements that create and index them.
  std::optional<state::Baseline> baseline;  // Unset if there is nothing to record.
};

// Plans the schema of the tables that `preflight` is to copy, and tries it on the target in a
// transaction that is rolled back. An obstacle is a blocker at the first start. At a later start it
// takes the table out of the plan.
absl::StatusOr<AddedTables> PlanAddedTables(const Options& options, Servers& servers,
                                            Preflight& preflight, Findings& findings,
                                            tablesync::Rehearsal rehearsal);

inline bool IsEventTrigger(const state::Step& step) {
  return absl::StartsWith(step.object, "event trigger ");
}

// Adds the warning that `step` is given up, or will be.
void WarnOfStep(const state::Step& step, const std::string& problem, Findings& findings);

// Writes `added` within the caller's transaction. The records of dropped tables that they replace
// are deleted, also from the members in `plan`.
absl::Status RecordAddedTables(pg::Connection& target, const AddedTables& added, const Facts& facts,
                               StartPlan& plan);

// Returns the connection settings for the initial copy. Its sessions are tagged, so that a
// restarted pgbarge can terminate them. They use the source connection's current client_encoding.
tablesync::CopyContext MakeCopyContext(const Options& options, const Servers& servers,
                                       const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_ADD_TABLES_H_
