// What `check` and the initial copy do about the data that no publication carries.
#ifndef PGBARGE_LIB_REPLICATOR_UNPUBLISHED_STAGES_H_
#define PGBARGE_LIB_REPLICATOR_UNPUBLISHED_STAGES_H_

#include "lib/replicator/preflight/finding_kinds.h"
#include "lib/replicator/preflight/start_plan.h"
#include "lib/replicator/unpublished/sessions.h"

namespace pgbarge::replicator {

// Warns of what cannot be sent, and adds a note on what the cutover will have to read and write.
// Before a copy, an extension's table that cannot be filled is a blocker.
absl::Status CheckUnpublished(Servers& servers, const Preflight& preflight, Findings& findings);

// Fills the extensions' tables that are not published. Call it before the other rows are copied.
absl::Status FillExtensionTables(Servers& servers, const state::Replication& replication);

// Sends the large objects, and populates the materialized views so that the application can be
// tried on the target. The cutover does both again, so what fails for good is only a warning.
absl::Status FillAfterCopy(Servers& servers, const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_UNPUBLISHED_STAGES_H_
