// Checks that the target has the roles that the source needs, and with --roles creates them.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_ROLES_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_ROLES_H_

#include <set>
#include <string>

#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

struct RolePlan {
  std::set<std::string> names;
  std::string
      sql;  // For one transaction. It may have password hashes, so it is never shown or stored.
};

// Plans the roles that the target lacks, with their memberships and settings. No role that exists
// is altered, or joins another that exists. Warns of what the target's role cannot give them.
absl::StatusOr<RolePlan> PlanRoles(Servers& servers, Findings& findings);

// Carries out PlanRoles(), and logs its warnings.
absl::Status CreateRoles(Servers& servers);

// Adds a blocker for each role that the source's objects need, and that the target will not have.
absl::Status CheckRoles(Servers& servers, const state::Replication& replication,
                        Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_ROLES_H_
