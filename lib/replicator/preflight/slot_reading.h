// The options for reading a replication's slot, and the checks that read it without moving it.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SLOT_READING_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SLOT_READING_H_

#include <memory>
#include <stop_token>

#include "lib/cdc/prefetch.h"
#include "lib/cdc/stream.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/state/progress.h"

namespace pgbarge::replicator {

// Returns the options for reading the replication's slot from `start`. The caller sets the end.
absl::StatusOr<cdc::StreamOptions> StreamOptions(const Options& options, Servers& servers,
                                                 const state::Replication& replication, Lsn start);

// Whether the slot has changes beyond `position`. Nobody else may be reading it. Does not advance
// it.
absl::StatusOr<bool> HasChangesWaiting(const Options& options, Servers& servers,
                                       const state::Replication& replication, Lsn position);

// A source that is restored from a copy of its files keeps its timeline and its slot, and then
// writes other changes at LSNs that the target has passed. This reads that WAL again, from
// `slot_position` on, and refuses unless it ends with the transaction that the target applied last.
absl::Status CheckSameHistory(cdc::StreamOptions stream, Lsn slot_position,
                              const state::Progress& progress, const std::stop_token& stop);

// Starts reading the backlog up to `end` of a replication that is set up, as its next stream would
// if the checks change nothing. Returns null if there is nothing to gain, or anything is amiss.
std::unique_ptr<cdc::Prefetch> StartPrefetch(const Options& options, Servers& servers,
                                             const source::SlotLsns& slot, Lsn end, bool binary);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SLOT_READING_H_
