#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_OPTIONS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_OPTIONS_H_

#include "absl/status/status.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// InvalidArgument for whatever can be found wrong without a server.
absl::Status CheckOptions(const Options& options);

// With the default filled in.
int Jobs(const Options& options);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_OPTIONS_H_
