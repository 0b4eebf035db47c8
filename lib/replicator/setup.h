#ifndef PGBARGE_LIB_REPLICATOR_SETUP_H_
#define PGBARGE_LIB_REPLICATOR_SETUP_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/servers.h"

namespace pgbarge::replicator {

struct Start {
  std::string publication;
  Lsn position;                           // As stored on the target.
  std::optional<std::string> needs_text;  // Why values cannot travel in binary.
};

// At the first start, makes what is missing: the intent on the target, the publication, the slot,
// the stored position, in that order. A crash in between resumes; a failure undoes what this call
// made, and leaves `servers` unusable.
//
// Once a position is stored, a missing slot or publication means that changes were missed, so it
// refuses and never makes them again.
absl::StatusOr<Start> SetUpOrResume(const Options& options, Servers& servers);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_SETUP_H_
