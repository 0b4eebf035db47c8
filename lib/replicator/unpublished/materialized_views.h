// Refreshes the target's materialized views.
#ifndef PGBARGE_LIB_REPLICATOR_UNPUBLISHED_MATERIALIZED_VIEWS_H_
#define PGBARGE_LIB_REPLICATOR_UNPUBLISHED_MATERIALIZED_VIEWS_H_

#include <string>
#include <vector>

#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

enum class Views { kAll, kUnpopulated };

// The names, for SQL, of the target's materialized views that have rows on the source. Each comes
// after those that it is known to read.
absl::StatusOr<std::vector<std::string>> ListViewsToRefresh(Servers& servers,
                                                            const mapping::TableMapping& mapping,
                                                            Views which);

// Refreshes each view after all of `views` that it reads, also through a function.
absl::Status RefreshViews(Servers& servers, const std::vector<std::string>& views);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_UNPUBLISHED_MATERIALIZED_VIEWS_H_
