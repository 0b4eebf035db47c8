#ifndef PGBARGE_LIB_REPLICATOR_SERVERS_H_
#define PGBARGE_LIB_REPLICATOR_SERVERS_H_

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

struct SourceIdentity {
  std::string system_id;
  Oid database_oid = 0;
  Lsn end_of_wal;  // When it was asked.
};

struct Servers {
  pg::Connection source;  // Holds the lock that keeps other pgbarge processes off the slot.
  pg::Connection target;  // Ready to apply changes.
  SourceIdentity identity;
};

// With an error that tells what to check. `end` is "source" or "target".
absl::StatusOr<pg::Connection> Open(absl::string_view end, const pg::ConnectOptions& options);

// Connects to both ends, and refuses those that cannot play their part. Changes nothing.
absl::StatusOr<Servers> Connect(const Options& options, const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SERVERS_H_
