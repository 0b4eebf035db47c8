#ifndef PGBARGE_CMD_PGBARGE_DEMO_MIGRATION_H_
#define PGBARGE_CMD_PGBARGE_DEMO_MIGRATION_H_

#include <stop_token>

#include "absl/status/status.h"
#include "bench/servers.h"

namespace pgbarge::cli {

// Moves a shop that keeps selling from one server to the other, and tells each step on standard
// output. An error if a step does not end as told.
absl::Status ShowMigration(const bench::Servers& servers, const std::stop_token& stop);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_DEMO_MIGRATION_H_
