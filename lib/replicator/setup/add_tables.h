// The tables that a session adds to a replication: all at the first start, and later the new ones.

#ifndef PGBARGE_LIB_REPLICATOR_SETUP_ADD_TABLES_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_ADD_TABLES_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/state/steps.h"
#include "lib/state/tables.h"
#include "lib/tablesync/context.h"

namespace pgbarge::replicator {

// What the target is to record about them, in one transaction.
struct AddedTables {
  state::Tables tables;
  std::vector<state::Step> steps;
  std::optional<state::Baseline> baseline;  // Unset if there is nothing to record.
};

// Plans and rehearses the schema of the survey's `to_copy`, and changes nothing. An obstacle is a
// blocker at a first start; later, it takes the table off the survey's lists.
absl::StatusOr<AddedTables> PlanAddedTables(const Options& options, Servers& servers,
                                            Preflight& preflight, Findings& findings);

// Within the caller's transaction. Brings the survey up to date.
absl::Status RecordAddedTables(pg::Connection& target, const AddedTables& added,
                               Preflight& preflight);

// With sessions that a successor finds and ends, and in the encoding that `servers` speak now.
tablesync::Job MakeJob(const Options& options, const Servers& servers,
                       const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_ADD_TABLES_H_
