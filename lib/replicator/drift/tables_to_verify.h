#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_TABLES_TO_VERIFY_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_TABLES_TO_VERIFY_H_

#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// The replicated tables whose rows DDL on either end may have left different. Only a comparison can
// tell whether it has.
absl::StatusOr<std::vector<source::PublishedTable>> FindTablesToVerify(Servers& servers,
                                                                       const Preflight& preflight);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_TABLES_TO_VERIFY_H_
