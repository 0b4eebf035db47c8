#ifndef PGBARGE_LIB_REPLICATOR_SETUP_FIRST_START_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_FIRST_START_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/setup/add_tables.h"

namespace pgbarge::replicator {

// Makes what a survey without blockers found missing, and brings that survey up to date. The order
// is: the intent on the target, replica identities, the publication, the slot, the stored position.
// After a crash in between, the next call goes on, or Drop() undoes it.
absl::Status SetUp(Servers& servers, const AddedTables& added, Preflight& preflight);

// For a replication that is set up: this release's format, and a position that is on disk.
absl::Status PrepareToResume(Servers& servers, Preflight& preflight);

// After that, records the arrivals and the source as the survey has found it, and then publishes
// the new tables.
absl::Status Resume(Servers& servers, const AddedTables& added, Preflight& preflight);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_FIRST_START_H_
