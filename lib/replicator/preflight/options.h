// Validation and defaults of the options of Replicate().
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_OPTIONS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_OPTIONS_H_

#include "absl/status/status.h"
#include "lib/mapping/table_mapping.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// Returns InvalidArgument for an option that is wrong. Contacts no server.
absl::Status CheckOptions(const Options& options);

mapping::Flags MappingFlags(const Options& options);

// Returns `options.jobs`, or its default if that is 0.
int Jobs(const Options& options);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_OPTIONS_H_
