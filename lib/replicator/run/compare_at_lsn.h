// Compares the rows of source and target, as of one LSN if the replication is running.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_COMPARE_AT_LSN_H_
#define PGBARGE_LIB_REPLICATOR_RUN_COMPARE_AT_LSN_H_

#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

// Returns the tables that are published or selected. Without a replication, returns all user
// tables.
absl::StatusOr<std::set<Oid>> ListTablesToCompare(
    pg::Connection& source, const std::optional<state::Replication>& replication);

// Compares the source's `tables` with the target's, under the row filters and column lists of the
// replication's publication, if that is set. With `running`, it pauses that replication's apply in
// order to see both as of one LSN. A repair without that needs the slot's lock, and brings each
// table to an LSN ahead of apply, as a copy does.
absl::StatusOr<Verdict> CompareTables(const Options& options, const VerifyOptions& verify,
                                      Servers& servers, const state::Replication& replication,
                                      std::set<Oid> tables, const state::Replication* running);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_COMPARE_AT_LSN_H_
