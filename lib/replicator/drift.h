// What DDL has done to the source, which the stream does not carry.

#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/survey.h"

namespace pgbarge::replicator {

// Warns of each object that was created, altered or dropped on the source since the baseline,
// unless the target has followed. What differed from the start is taken to be meant.
absl::Status FindDrift(Servers& servers, const Survey& survey, Findings& findings);

// The replicated tables whose rows an ALTER TABLE may have changed on the source alone.
absl::StatusOr<std::vector<catalog::PublishedTable>> FindRewrittenTables(pg::Connection& source,
                                                                         const Survey& survey);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_H_
