// Whether the source can still deliver exactly what the target lacks. The source itself checks none
// of this.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESUME_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESUME_CHECKS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/cdc/stream.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

absl::Status CheckSameSource(const source::SystemIdentity& source,
                             const state::Replication& replication);

// For a replication that is set up. Brings the survey's list of members up to date.
absl::Status CheckNothingMissed(Servers& servers, Preflight& preflight, Findings& findings);

// Judges how a publication has changed from the members in `replication`, and returns what to
// remember from now on.
absl::StatusOr<std::vector<source::PublishedObject>> CompareMembers(
    pg::Connection& source, const state::Replication& replication,
    const std::vector<source::PublishedObject>& current, Findings& findings);

// For reading the replication's slot, from no position yet.
absl::StatusOr<cdc::StreamOptions> StreamOptions(const Options& options, Servers& servers,
                                                 const state::Replication& replication);

// Whether the slot, which nobody may be reading, has changes beyond `position`. Leaves it as it is.
absl::StatusOr<bool> HasChangesWaiting(const Options& options, Servers& servers,
                                       const state::Replication& replication, Lsn position);

// A source that is restored from a copy of its files keeps its timeline and its slot, and then
// writes other changes at positions that the target has passed. This reads that stretch again, from
// `slot_position` on, and refuses unless it ends with the transaction that the target applied last.
absl::Status CheckSameHistory(cdc::StreamOptions stream, Lsn slot_position,
                              const state::Progress& progress, const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_RESUME_CHECKS_H_
