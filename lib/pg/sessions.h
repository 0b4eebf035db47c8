// Ending sessions whose client is gone. Behind a proxy or a dead link the server may never notice,
// and they keep their locks and slots.
#ifndef PGBARGE_LIB_PG_SESSIONS_H_
#define PGBARGE_LIB_PG_SESSIONS_H_

#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::pg {

// Takes a shared advisory lock, by which the session can be found. For any kind of connection.
std::string TagSessionSql(const std::string& tag);
// The process ID of another session with that mark in this database, or 0.
absl::StatusOr<int> FindTaggedSession(Connection& connection, const std::string& tag);

// These two wait briefly for the end. They leave alone what the role may not end. Call them outside
// a transaction.

// Ends the database's other sessions with that mark.
absl::Status EndTaggedSessions(Connection& connection, const std::string& tag);
absl::Status EndSession(Connection& connection, const SessionId& session);

// An SQL condition on pg_locks: the row is for the advisory lock on `key_sql` in this database.
std::string IsAdvisoryLockSql(const std::string& key_sql);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_SESSIONS_H_
