// The cutover of a source whose application has been stopped.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_STOPPED_SOURCE_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_STOPPED_SOURCE_H_

#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

absl::StatusOr<CutoverReport> CutOverStoppedSource(const Options& options,
                                                   const CutoverOptions& cutover, Servers& servers);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_STOPPED_SOURCE_H_
