// Reaching a server: libpq's blocking calls, in a form that a stop request interrupts.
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
  // For a client that keeps no state in its session. Otherwise PgBouncer turns it away, as it does
  // not know the start-up parameter "replication".
  bool allows_pooler = false;
  // For sessions that only read: names in text output then come schema-qualified.
  bool empty_search_path = false;
  // A wait fails after about this much silence, unless the server is found to be at work.
  absl::Duration network_timeout = absl::Seconds(30);
  // Interrupts every wait on the connection.
  std::stop_token stop;
  std::string tag;  // For TagSessionSql() (sessions.h), if set.
  // Statements for the round trip that configures the session, each with its semicolon.
  std::string setup_sql;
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
