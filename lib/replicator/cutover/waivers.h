// Which findings keep a cutover from going on, and which of them --accept-missing covers. No I/O.
//
// A word of that flag is one of these:
//   KIND                   every finding of that kind
//   KIND:OBJECT:CHECKSUM   exactly the finding whose refusal offered it
//   KIND:OBJECT or OBJECT  the finding about that object, if there is only one
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_WAIVERS_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_WAIVERS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/catalog/objects.h"
#include "lib/replicator/preflight/finding_kinds.h"

namespace pgbarge::replicator {

// Returns InvalidArgument if a word of `accepted` names several of `relations`.
absl::Status CheckUnambiguous(const std::vector<std::string>& accepted,
                              const std::map<Oid, catalog::Relation>& relations);

// Whether a word of `accepted` covers `finding`. An object's name does so only if it fits none of
// `others`, which may include `finding` itself.
bool IsAccepted(const Finding& finding, const std::vector<Finding>& others,
                const std::vector<std::string>& accepted);

// Turns each warning into a blocker, unless its kind passes a cutover or `accepted` covers it.
Findings ApplyCutoverRules(const std::vector<Finding>& findings,
                           const std::vector<std::string>& accepted);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_WAIVERS_H_
