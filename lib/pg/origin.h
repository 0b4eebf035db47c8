// Replication origins, which mark a session's changes as not made locally. A subscription with
// origin = none leaves such changes out.
//
// An origin serves one session at a time, so each has its own, named after its process. It holds no
// LSN, and anybody may drop it once its session has ended.
#ifndef PGBARGE_LIB_PG_ORIGIN_H_
#define PGBARGE_LIB_PG_ORIGIN_H_

#include "absl/status/status.h"
#include "lib/pg/connection.h"

namespace pgbarge::pg {

// Gives the session an origin, if the server's changes can be decoded and the role may. A server
// that has no room for one more is a warning. Call it outside a transaction.
absl::Status UseOrigin(Connection& connection);

// Drops the origins that UseOrigin() has made for this session and for those that have ended.
absl::Status DropOrigins(Connection& connection);

// Decoding takes a commit's time from the origin, which keeps it until it is set again.
inline constexpr const char* kSetOriginTimeSql =
    "SELECT pg_catalog.pg_replication_origin_xact_setup('0/0', pg_catalog.clock_timestamp())";

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_ORIGIN_H_
