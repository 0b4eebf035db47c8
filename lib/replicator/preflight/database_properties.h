// Compares the settings and privileges that belong to the database itself, and carries the
// settings.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_DATABASE_PROPERTIES_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_DATABASE_PROPERTIES_H_

#include <set>
#include <string>

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Warns of each setting of the source's database and roles that the target lacks and
// CarrySettings() cannot give it, and of each privilege on the database itself that differs. Both
// ends must be connected.
absl::Status CompareDatabaseProperties(Servers& servers, const state::Replication& replication,
                                       Findings& findings);

// Gives the target's database the settings of the source's that it lacks, also those of a role in
// it. It replaces no value. `is_wanted` gets the warning that each would be. Returns whether it has
// set any.
absl::StatusOr<bool> CarrySettings(Servers& servers, const state::Replication& replication,
                                   absl::FunctionRef<bool(const Finding&)> is_wanted);

// Returns statements that give `roles` those of their settings for all databases that can be set.
absl::StatusOr<std::string> RoleSettingsSql(pg::Connection& source,
                                            const std::set<std::string>& roles);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_DATABASE_PROPERTIES_H_
