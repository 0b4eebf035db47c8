// Finds where the target's schemas and partitions are other than the source's.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_SHAPES_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_SHAPES_H_

#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/state/steps.h"

namespace pgbarge::replicator {

// Returns the steps that create the schemas which only the mapping calls for. Each gets the owner
// and the grants of the source's schema whose objects it takes.
absl::StatusOr<std::vector<state::Step>> PlanNewSchemas(Servers& servers,
                                                        const state::Replication& replication);

// Returns the partitioned ones of `tables` that the target has as a plain table, with another
// partition key, or with a partition that the source lacks.
absl::StatusOr<std::set<Oid>> FindRootsWithOwnPartitions(
    Servers& servers, const state::Replication& replication, const Selection& selection,
    const std::vector<source::PublishedTable>& tables);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_SHAPES_H_
