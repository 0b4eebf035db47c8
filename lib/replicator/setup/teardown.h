// Removes a replication's slot, publication and records. teardown.cc also defines Drop().
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_TEARDOWN_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_TEARDOWN_H_

#include <stop_token>

#include "absl/status/status.h"
#include "lib/pg/connection.h"
#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

// Drops only the slot, once the process that reads it has ended.
absl::Status DropFinishedSlot(Servers& servers, const std::string& slot);

// Drops the slot, and the publication if it is pgbarge's own, and has the target begin a resync.
absl::Status GiveUpSlot(const Options& options, const std::stop_token& stop);

// Removes all that an unfinished set-up has made, and does nothing if it has finished after all.
// `holder` is as for TakeOver().
absl::Status UndoSetUp(const Options& options, pg::SessionId holder, const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_TEARDOWN_H_
