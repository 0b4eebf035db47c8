// A source's system identifier and timeline history.
#ifndef PGBARGE_LIB_SOURCE_SYSTEM_IDENTITY_H_
#define PGBARGE_LIB_SOURCE_SYSTEM_IDENTITY_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::source {

// A WAL timeline. Two servers that are promoted separately can pick the same ID, so `start` tells
// them apart.
struct Timeline {
  int64_t id = 0;
  Lsn start;  // 0/0 for the first that the server knows of.
};

// Which database a source is, and which history its WAL has. A physical copy keeps `system_id` and
// `database_oid`.
struct SystemIdentity {
  std::string system_id;
  Oid database_oid = 0;
  std::vector<Timeline> timelines;  // Oldest first, and never empty.
  std::string server_started;       // Changes with each restart, and so with each restore.
};

// Opens a replication connection with `options` and asks it, which also proves that the role may
// decode.
absl::StatusOr<SystemIdentity> IdentifySystem(pg::ConnectOptions options);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SYSTEM_IDENTITY_H_
