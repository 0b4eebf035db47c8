#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_SOURCE_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_SOURCE_CHECKS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Works out which tables are, or are to be, published, and whether that is safe for the source's
// application. Fills in the survey's lists of tables.
absl::StatusOr<std::vector<source::PublishedTable>> CheckSourceTables(const Options& options,
                                                                      pg::Connection& source,
                                                                      Preflight& preflight,
                                                                      Findings& findings);

// The same for only the survey's `to_publish`, where it `must_publish`.
absl::Status CheckCanPublish(const Options& options, pg::Connection& source, Preflight& preflight,
                             Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_SOURCE_CHECKS_H_
