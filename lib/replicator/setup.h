#ifndef PGBARGE_LIB_REPLICATOR_SETUP_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_H_

#include <string>

#include "absl/status/status.h"
#include "lib/replicator/survey.h"

namespace pgbarge::replicator {

// For a first start without --copy-data=false.
absl::Status CopyIsUpToTheUser(const std::string& slot);

// Makes what a survey without blockers found missing, and brings that survey up to date. The order
// is: the intent on the target, replica identities, the publication, the slot, the stored position.
// After a crash in between, the next call goes on, or Drop() undoes it.
absl::Status SetUp(Servers& servers, Survey& survey);

// The same, for a replication that is set up: the format, replica identities, and a position that
// is on disk.
absl::Status PrepareToResume(Servers& servers, Survey& survey);

// Records the source as the survey has found it, for the next one to compare.
absl::Status Remember(Servers& servers, state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_H_
