// Writes the rows of one table that a comparison has found to differ, in one transaction on the
// target.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_TABLE_REPAIR_H_
#define PGBARGE_LIB_REPLICATOR_RUN_TABLE_REPAIR_H_

#include <memory>

#include "absl/status/statusor.h"
#include "lib/source/snapshot.h"
#include "lib/tablesync/context.h"
#include "lib/verify/compare.h"

namespace pgbarge::replicator {

struct RepairSettings {
  tablesync::CopyContext context;  // In the encoding of values.
  source::SnapshotAccess source;
  Lsn position;  // Of that snapshot.
  // If apply has gone on since the two snapshots: the ID of the last conflict before them. A repair
  // then gives way, with verify::TableChanged(), if apply has touched or missed one of its rows.
  // Otherwise apply is behind, and is told to pass over the table's changes up to `position`.
  std::optional<int64_t> last_conflict;
};

// `key` has the columns by which rows are matched, if there are any. Refuses a table whose extra
// rows may be another replication's.
absl::StatusOr<std::unique_ptr<verify::Repair>> StartRepair(const RepairSettings& settings,
                                                            const source::PublishedTable& table,
                                                            const std::vector<std::string>& key);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_TABLE_REPAIR_H_
