// Prepares a session on the target for applying changes.
#ifndef PGBARGE_LIB_APPLY_SESSION_H_
#define PGBARGE_LIB_APPLY_SESSION_H_

#include "absl/status/status.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Sets session_replication_role to replica, and makes sure that a commit is on disk when it
// returns, unless its transaction says otherwise.
absl::Status ConfigureApplySession(pg::Connection& target);

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SESSION_H_
