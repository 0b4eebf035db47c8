// Connection options, and libpq's blocking connect and ping in a form that a stop request
// interrupts.
#ifndef PGBARGE_LIB_PG_DIAL_H_
#define PGBARGE_LIB_PG_DIAL_H_

#include <libpq-fe.h>

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::pg {

struct ConnectOptions {
  std::string connection_string;
  std::string client_encoding = "UTF8";
  // Opens a logical replication connection, which takes Execute() but not Query().
  bool replication = false;
  // Set it for a client that keeps no session state, and so can work through a pooler. If unset,
  // the start-up parameter "replication" is sent, which PgBouncer rejects.
  bool allows_pooler = false;
  // Sets an empty search_path, so that names in output are schema-qualified. Only for sessions that
  // do not write.
  bool empty_search_path = false;
  // A wait fails after about this much silence, unless the server is found to be working on the
  // statement.
  absl::Duration network_timeout = absl::Seconds(30);
  // Interrupts every wait on the connection.
  std::stop_token stop;
  std::string tag;  // For TagSessionSql() (sessions.h), if set.
  // Statements for the round trip that configures the session, each with its semicolon.
  std::string setup_sql;
  // Names the server in messages, as in "the source". If it is set, long waits are logged.
  std::string name;
  // For a standby: the connection string of its primary, if that is known.
  std::string primary;
};

struct Finish {
  void operator()(PGconn* connection) const { PQfinish(connection); }
};
using Handle = std::unique_ptr<PGconn, Finish>;

// Unavailable on any failure to connect: libpq does not tell a refusal from an outage.
absl::StatusOr<Handle> Dial(const ConnectOptions& options);

// Whether the server is running and replies, if only to turn the connection away.
absl::StatusOr<bool> ServerAnswers(const ConnectOptions& options);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_DIAL_H_
