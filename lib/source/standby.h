// Lets a standby create a slot without waiting for its primary to write.
#ifndef PGBARGE_LIB_SOURCE_STANDBY_H_
#define PGBARGE_LIB_SOURCE_STANDBY_H_

#include <stop_token>
#include <thread>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::source {

// A slot on a standby begins at a record of the primary's running transactions, and an idle primary
// writes none. Keep the result while `server` creates a slot.
//
// If the server's options name its primary, this first waits until it has replayed all that the
// primary has now, and the result then has the primary write such records. Otherwise it logs what
// the user can do. It does nothing unless `server` is a standby.
absl::StatusOr<std::jthread> HelpStandbyCreateSlot(pg::Connection& server);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_STANDBY_H_
