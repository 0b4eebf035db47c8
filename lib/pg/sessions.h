// Tags sessions, so that they can be found and terminated once their client is gone. Behind a proxy
// or a dead link the server may never notice that, and the sessions keep their locks and
// replication slots.
#ifndef PGBARGE_LIB_PG_SESSIONS_H_
#define PGBARGE_LIB_PG_SESSIONS_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::pg {

// Returns the statement that tags a session, by taking a shared advisory lock on a hash of `tag`.
// It works on a replication connection too.
std::string TagSessionSql(const std::string& tag);
// Returns the process ID of another session with `tag` in this database, or 0.
absl::StatusOr<int> FindTaggedSession(Connection& connection, const std::string& tag);

// Terminates the other sessions with `tag` in this database, and waits briefly for them to end.
// Lacking the privilege is not an error. Call it outside a transaction.
absl::Status EndTaggedSessions(Connection& connection, const std::string& tag);
// Terminates `session`, in the way that EndTaggedSessions() does.
absl::Status EndSession(Connection& connection, const SessionId& session);

// An SQL condition on pg_locks: the row is for the advisory lock on `key_sql` in this database.
std::string IsAdvisoryLockSql(const std::string& key_sql);

// Describes the oldest few sessions whose process IDs are in the SQL array `pids_sql`, each with
// its role, its state, the age of its transaction and its query. ID 0 stands for the prepared
// transactions, as in pg_blocking_pids(). Empty if there is none.
absl::StatusOr<std::string> DescribeSessions(Connection& connection, const std::string& pids_sql);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_SESSIONS_H_
