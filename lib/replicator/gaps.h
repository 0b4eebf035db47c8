// What a cutover would leave behind.

#ifndef PGBARGE_LIB_REPLICATOR_GAPS_H_
#define PGBARGE_LIB_REPLICATOR_GAPS_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/catalog/objects.h"
#include "lib/replicator/survey.h"

namespace pgbarge::replicator {

// Adds what is selected on the source, but can never be in the stream, and what else a cutover must
// tell. `unselected` are the tables that do not matter.
absl::Status FindUncarried(Servers& servers, const std::set<Oid>& unselected, Findings& findings);

// Blocks at each prepared transaction of the database.
absl::Status FindPrepared(pg::Connection& source, Findings& findings);

// InvalidArgument if a word of `accepted` names several of `relations`.
absl::Status CheckUnambiguous(const std::vector<std::string>& accepted,
                              const std::map<Oid, catalog::Relation>& relations);

// Whether `accepted` has its name or its object.
bool IsAccepted(const Finding& finding, const std::vector<std::string>& accepted);

// Makes a blocker of each warning that means that the target lacks something, unless it is
// accepted.
Findings JudgeGaps(const Findings& findings, const std::vector<std::string>& accepted);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_GAPS_H_
