// Which tables can be copied.

#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_COPY_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_COPY_CHECKS_H_

#include <vector>

#include "absl/status/status.h"
#include "lib/replicator/preflight/preflight.h"

namespace pgbarge::replicator {

// Whether the source lets us read `tables`, and those that the target has are empty.
absl::Status CheckCanCopy(Servers& servers, const std::vector<source::PublishedTable>& tables,
                          Findings& findings);

// For a replication that is set up: adds the new tables that can be taken in to the survey's lists,
// and warns of the others.
absl::Status AcceptNewTables(const Options& options, Servers& servers, Preflight& preflight,
                             Findings& findings);
// Takes one off those lists again, with such a warning.
void LeaveOut(const source::PublishedTable& table, const Finding& reason, Preflight& preflight,
              Findings& findings);
// Takes them all off, silently.
void LeaveOutNewTables(Preflight& preflight);

// Warns of the tables that are admitted, but not taken in yet.
void ReportNewTables(const Preflight& preflight, Findings& findings);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_COPY_CHECKS_H_
