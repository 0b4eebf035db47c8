// Sends and compares large objects, with their OIDs, owners, grants and comments.
//
// Logical decoding does not show them, and the catalog does not tell when one has changed. So each
// pass has the source read and hash them all.
#ifndef PGBARGE_LIB_REPLICATOR_UNPUBLISHED_LARGE_OBJECTS_H_
#define PGBARGE_LIB_REPLICATOR_UNPUBLISHED_LARGE_OBJECTS_H_

#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/finding_kinds.h"
#include "lib/replicator/unpublished/sessions.h"

namespace pgbarge::replicator {

// Gives the target the large objects that are new or have changed since the last call, and removes
// those that the source has removed. One that the target has of its own, or has changed, stays as
// it is and is a finding. Returns how many were sent or removed, or would be.
absl::StatusOr<uint64_t> SendLargeObjects(Sessions& sessions, Sending sending, Findings& findings);

// Warns of the large objects that cannot be sent, without reading any.
absl::Status CheckLargeObjects(Servers& servers, const state::Replication& replication,
                               Findings& findings);

// Records, in the caller's transaction, that the target's large objects are copies of those of the
// source that have the same OIDs.
absl::Status AdoptLargeObjects(Servers& servers, const std::string& slot);

// Adds the large objects to `verdict`, if there are any, listing up to `most_keys` that differ.
absl::Status CompareLargeObjects(Sessions& sessions, uint64_t most_keys, Verdict& verdict);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_UNPUBLISHED_LARGE_OBJECTS_H_
