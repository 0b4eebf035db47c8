// Sets aside two things that the source lets a change pass, and that the target would not. Each
// gets a step that puts it back at the cutover, or at `drop`.
//
// A table's owner may have revoked its own UPDATE, which other roles still have. And a domain's NOT
// VALID constraint does not apply to a value that is only kept or moved, while apply has to read
// each value anew.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_SET_ASIDE_H_
#define PGBARGE_LIB_REPLICATOR_RUN_SET_ASIDE_H_

#include <stop_token>

#include "absl/status/statusor.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::replicator {

// Returns whether `error`, with which a session has ended, was about one of those, and it is now
// out of the way.
absl::StatusOr<bool> SetAsideCauseOf(const absl::Status& error, const Options& options,
                                     const std::stop_token& stop);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_SET_ASIDE_H_
