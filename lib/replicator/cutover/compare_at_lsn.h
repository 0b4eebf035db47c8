#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_COMPARE_AT_LSN_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_COMPARE_AT_LSN_H_

#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/connections.h"

namespace pgbarge::replicator {

// Those that are published or selected, and without a replication all.
absl::StatusOr<std::set<Oid>> ListTablesToCompare(
    pg::Connection& source, const std::optional<state::Replication>& replication);

// Compares the source's `tables` with the target's, under the row filters and column lists of
// the replication's publication, if that is set. With `running`, it holds that replication's apply
// in order to see both as of one position.
absl::StatusOr<Verdict> CompareTables(const Options& options, const VerifyOptions& verify,
                                      Servers& servers, const state::Replication& replication,
                                      std::set<Oid> tables, const state::Replication* running);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_COMPARE_AT_LSN_H_
