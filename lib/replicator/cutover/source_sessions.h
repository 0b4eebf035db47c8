#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_SOURCE_SESSIONS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_SOURCE_SESSIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/pg/connection.h"

namespace pgbarge::replicator {

// The source database's other sessions, but for pgbarge's own and WAL senders.
struct Writers {
  // The refusal for a source that is still written.
  absl::Status Refuse(absl::string_view evidence) const;

  bool has_open_write = false;
  // When the oldest began, by the source's clock. One whose start is hidden counts as very old.
  absl::Time oldest = absl::InfiniteFuture();
  absl::Time now;
  std::vector<std::string> descriptions;
};

absl::StatusOr<Writers> ListWriters(pg::Connection& source);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_SOURCE_SESSIONS_H_
