// Checks the flags that rename, filter and share tables against both servers, and reports their
// effect.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_MAPPING_CHECKS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_MAPPING_CHECKS_H_

#include "absl/status/status.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/replicator/preflight/facts.h"
#include "lib/replicator/preflight/start_plan.h"

namespace pgbarge::replicator {

// Refuses a mapping that the publication, the source's version or the encodings do not allow. No
// I/O.
absl::Status CheckCanMap(const Servers& servers, const state::Replication& replication);

// Adds a blocker if two tables would get one name. For a new mapping, it also finds the patterns
// that match nothing, and the rows that are not in their share.
absl::Status CheckMapping(Servers& servers, const Facts& facts, const StartPlan& plan,
                          Findings& findings);

// Warns of each routine whose body or search path has a name that the target lacks, unless it is
// corrected there.
absl::Status CheckRoutineBodies(Servers& servers, const mapping::TableMapping& mapping,
                                Findings& findings);

// Adds a note on what the mapping does to each of the plan's tables. No I/O.
void NoteMapping(const StartPlan& plan, Findings& findings);

// Refuses if the source would send a row of `table` that is another source's by --shared-by.
absl::Status CheckRowsAreInShare(pg::Connection& source, const mapping::TableMapping& mapping,
                                 const source::PublishedTable& published,
                                 const catalog::Table& table);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_MAPPING_CHECKS_H_
