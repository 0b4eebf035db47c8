#ifndef PGBARGE_LIB_REPLICATOR_FIRST_START_H_
#define PGBARGE_LIB_REPLICATOR_FIRST_START_H_

#include <optional>

#include "absl/status/statusor.h"
#include "lib/replicator/setup.h"
#include "lib/state/state.h"

namespace pgbarge::replicator {

// The first half of SetUpOrResume(). `intent` is what an interrupted first start recorded, if any.
absl::StatusOr<Start> FirstStart(const Options& options, Servers& servers,
                                 const std::optional<state::Replication>& intent);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_FIRST_START_H_
