// Checks that the slot, the publication and the target's record fit each other and the options.
// These are pure functions of the facts.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_START_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_START_CHECKS_H_

#include <string>

#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Refuses unless `source` is the database from which `replication` was set up.
absl::Status CheckSameSource(const source::SystemIdentity& source,
                             const state::Replication& replication);

// Adds the findings for a first start. `knows_target` is false if the target could not be reached.
void CheckFirstStart(const Options& options, const Facts& facts, const StartPlan& plan,
                     bool knows_target, Findings& findings);

// Adds a blocker wherever the source can no longer send exactly what the target lacks. It does not
// compare the publication's members, which takes a query.
void CheckResume(const Options& options, const Facts& facts, const StartPlan& plan,
                 const absl::StatusOr<source::SystemIdentity>& identity, Findings& findings);

// How the refusals of source/resume_checks.h address the replication of `slot`.
source::ReaderWording TargetWording(const std::string& slot);

source::KnownPublication KnownPublicationOf(const state::Replication& replication);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_START_CHECKS_H_
