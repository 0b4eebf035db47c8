// Lists the sessions that could still write to the source at a cutover.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_SOURCE_SESSIONS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_SOURCE_SESSIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/pg/connection.h"

namespace pgbarge::replicator {

// The source database's other sessions, except pgbarge's own and walsenders.
struct Writers {
  // Returns the error for a source that is still being written. It lists the sessions.
  absl::Status Refuse(absl::string_view evidence) const;

  bool has_open_write = false;
  // When the oldest session began, by the source's clock. A session whose start the role may not
  // see counts as very old.
  absl::Time oldest = absl::InfiniteFuture();
  absl::Time now;
  std::vector<std::string> descriptions;
};

absl::StatusOr<Writers> ListWriters(pg::Connection& source, int ignored_pid = 0);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_SOURCE_SESSIONS_H_
