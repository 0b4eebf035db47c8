// Stopping another process's apply at a chosen position, through advisory locks on the target.
//
// One lock is the right to apply freely. Its holder, if that is not the applier, names the position
// that apply may reach in the two halves of a second lock's key.

#ifndef PGBARGE_LIB_REPLICATOR_RUN_APPLY_PAUSE_H_
#define PGBARGE_LIB_REPLICATOR_RUN_APPLY_PAUSE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::replicator {

// The side that asks. Its session on the target is the whole hold, which so ends with the process.
class PauseRequest {
 public:
  // Returns once nothing that commits on the source from now on can be applied without Allow().
  // Waits for whoever applies or holds the replication, until `give_up`.
  static absl::StatusOr<PauseRequest> Take(pg::ConnectOptions target, const std::string& slot,
                                           const std::stop_token& give_up);

  // Lets apply go up to `position`, and no further.
  absl::Status Allow(Lsn position);

 private:
  explicit PauseRequest(pg::Connection session) : session_(std::move(session)) {}

  pg::Connection session_;
};

// The side that applies. It owns the lock between two calls of Poll().
class PauseLock {
 public:
  PauseLock(pg::Connection& target, std::string slot) : target_(target), slot_(std::move(slot)) {}

  // Hands the lock to a Hold that waits for it, or takes it back. Cancelled if a cutover has
  // finished the replication meanwhile.
  absl::Status Poll();
  bool IsDue() const { return MonotonicNow() >= next_poll_; }

  bool is_paused() const { return is_paused_; }
  // While it is held.
  Lsn limit() const { return limit_; }

 private:
  pg::Connection& target_;
  std::string slot_;
  bool is_paused_ = true;
  Lsn limit_;
  absl::Time next_poll_ = absl::InfinitePast();
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_APPLY_PAUSE_H_
