// Carries out what a new selection and `pgbarge recopy` have asked for.
#ifndef PGBARGE_LIB_REPLICATOR_SETUP_REQUESTS_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_REQUESTS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Stores the plan's selection and requests, and then changes the publication and marks tables to be
// copied. After a crash in between, the next plan has the same requests. The session must start
// again afterwards.
absl::Status CarryOutRequests(Servers& servers, const Preflight& preflight);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_REQUESTS_H_
