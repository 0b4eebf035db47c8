// The main part of the demo: a whole migration, from the initial copy to the cutover.
#ifndef PGBARGE_CMD_PGBARGE_DEMO_MIGRATION_H_
#define PGBARGE_CMD_PGBARGE_DEMO_MIGRATION_H_

#include <stop_token>

#include "absl/status/status.h"
#include "lib/sandbox/cluster_pair.h"

namespace pgbarge::cli {

// Moves a shop that keeps selling from one server to the other, and tells each step on standard
// output. An error if a step does not end as told.
absl::Status ShowMigration(const sandbox::ClusterPair& servers, bool with_pgbouncer,
                           const std::stop_token& stop);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_DEMO_MIGRATION_H_
