// Starts and ends the capture of schema changes for one replication.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_CAPTURE_SETUP_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_CAPTURE_SETUP_H_

#include <string>
#include <vector>

#include "lib/replicator/preflight/start_plan.h"
#include "lib/state/objects.h"

namespace pgbarge::replicator {

// Installs capture if the source lacks it, makes it record for the replication, and sets
// `plan.replication.capture_table`. Under --ddl=auto, a failure is a warning that clears
// `plan.captures`.
absl::Status JoinCapture(Servers& servers, const Facts& facts, StartPlan& plan);

// Returns the descriptions of the source's objects to store, against which later records are
// compared. `tables` are those that are replicated.
absl::StatusOr<std::vector<state::StoredObject>> DescribeBaseline(Servers& servers,
                                                                  const StartPlan& plan,
                                                                  const std::set<Oid>& tables);

// For a slot that is older than its capture. Returns an LSN after which only transactions commit
// that began under capture. An earlier one could not be decoded with capture's publication.
absl::StatusOr<Lsn> FindCaptureStart(const Options& options, Servers& servers);

// Takes a table to which capture has given REPLICA IDENTITY FULL.
using OnIdentity = absl::FunctionRef<absl::Status(const source::FormerIdentity&)>;

// Ends capture for `slot`, and removes it with its last reader. Calls `on_identity` first, to
// restore or remember each identity. Returns a line on what it did, or "".
absl::StatusOr<std::string> LeaveCapture(pg::Connection& source, const std::string& slot,
                                         OnIdentity on_identity);

// As LeaveCapture(), while the publication stays. The target remembers the identities for `drop`.
absl::Status HandOverCapture(Servers& servers, const std::string& slot);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_CAPTURE_SETUP_H_
