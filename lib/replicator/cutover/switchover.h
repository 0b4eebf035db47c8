// The cutover of a source that is still being written. All slow work comes first, and PgBouncer
// holds the clients back for the rest. A dry run ends before that.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCHOVER_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCHOVER_H_

#include <stop_token>

#include "lib/replicator/migration.h"

namespace pgbarge::replicator {

absl::StatusOr<CutoverReport> SwitchOver(const Options& options, const CutoverOptions& cutover,
                                         const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_SWITCHOVER_H_
