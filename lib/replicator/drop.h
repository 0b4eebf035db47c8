#ifndef PGBARGE_LIB_REPLICATOR_DROP_H_
#define PGBARGE_LIB_REPLICATOR_DROP_H_

#include <stop_token>

#include "absl/status/status.h"
#include "lib/pg/connection.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// Removes all that an unfinished set-up has made, and does nothing if it has finished after all.
// `holder` is as for TakeOver().
absl::Status UndoSetUp(const Options& options, pg::SessionId holder, const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DROP_H_
