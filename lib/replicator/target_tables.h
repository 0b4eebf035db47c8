#ifndef PGBARGE_LIB_REPLICATOR_TARGET_TABLES_H_
#define PGBARGE_LIB_REPLICATOR_TARGET_TABLES_H_

#include <vector>

#include "absl/status/status.h"
#include "lib/replicator/survey.h"

namespace pgbarge::replicator {

// Whether the target can take the changes of `tables`, and how its tables differ. Sets the survey's
// `needs_text`.
absl::Status CheckTargetTables(Servers& servers, const std::vector<catalog::PublishedTable>& tables,
                               Survey& survey, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_TARGET_TABLES_H_
