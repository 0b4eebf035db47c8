// Refreshes the target's materialized views at a cutover.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_MATERIALIZED_VIEWS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_MATERIALIZED_VIEWS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"

namespace pgbarge::replicator {

// The names, for SQL, of the target's materialized views that have rows on the source. Each comes
// after those that it reads.
absl::StatusOr<std::vector<std::string>> ListViewsToRefresh(pg::Connection& source,
                                                            pg::Connection& target);

absl::Status RefreshViews(const pg::ConnectOptions& target, const std::vector<std::string>& views);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_MATERIALIZED_VIEWS_H_
