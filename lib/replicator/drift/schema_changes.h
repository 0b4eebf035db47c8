// Reads both catalogs for CompareSchemas(), and turns its result into findings.
#ifndef PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_CHANGES_H_
#define PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_CHANGES_H_

#include <vector>

#include "lib/replicator/drift/schema_diff.h"
#include "lib/state/steps.h"

namespace pgbarge::replicator {

enum class Depth {
  kRewrittenTables,  // Finds only the changes of kind kRewritten, which takes far less reading.
  kAllObjects,
};

// Returns what DDL has made different. The objects that `steps` will create at the cutover count as
// being on the target already.
absl::StatusOr<std::vector<SchemaChange>> FindSchemaChanges(Servers& servers,
                                                            const Preflight& preflight,
                                                            const std::vector<state::Step>& steps,
                                                            Depth depth);

// Adds a warning for each of `changes`.
void ReportSchemaChanges(const std::vector<SchemaChange>& changes, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_DRIFT_SCHEMA_CHANGES_H_
