// Checks for verify that parent tables have the same partitions and children on both ends.
#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_PARTITIONS_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_PARTITIONS_H_

#include <set>

#include "absl/status/status.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

// Parents can differ although all compared partitions are equal. Adds to `verdict` each parent of
// the `compared` tables that has rows of other partitions or children on one end than on the other,
// as when the source has dropped or detached one. `selected` has the source's partitioned tables
// that matter even if they have no partition left.
absl::Status ComparePartitions(Servers& servers, const mapping::TableMapping& mapping,
                               const std::set<Oid>& compared, const std::set<Oid>& selected,
                               Verdict& verdict);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_PARTITIONS_H_
