// Fixes in the terms of the services that host PostgreSQL, where nobody is a superuser and ALTER
// SYSTEM does not work. They follow the services' manuals, and have not been tried there.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_HOSTED_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_HOSTED_H_

#include <string>

#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// Returns an SQL expression for the role that a service gives to administrators. It is NULL on any
// other server.
std::string ServiceSql();

// Returns the fix for `finding`, if its servers have these results of ServiceSql(). No I/O.
std::string HostedFix(const Finding& finding, const std::string& source_service,
                      const std::string& target_service);

void AdaptFixes(const Servers& servers, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_HOSTED_H_
