// Pauses another process's apply at a chosen LSN, through advisory locks on the target.
//
// `replicate` normally holds the pause lock, and applies freely. To pause apply, `verify` or
// `cutover` takes that lock. It then takes a second advisory lock whose key is an LSN. `replicate`
// reads that key from pg_locks, and applies only transactions that end at or before it.

#ifndef PGBARGE_LIB_REPLICATOR_RUN_APPLY_PAUSE_H_
#define PGBARGE_LIB_REPLICATOR_RUN_APPLY_PAUSE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::replicator {

// A request to pause, made by `verify` or `cutover`. Destroying it, or losing its session on the
// target, lets apply resume.
class PauseRequest {
 public:
  // Returns once nothing that commits on the source from now on can be applied without Allow().
  // Waits, until `give_up`, for `replicate` to yield the pause lock or for an earlier request to
  // end. It returns at once if nobody has the lock, so success does not show that `replicate` runs.
  static absl::StatusOr<PauseRequest> Take(pg::ConnectOptions target, const std::string& slot,
                                           const std::stop_token& give_up);

  // Raises the limit to `position`; a lower one than before has no effect. It does not wait:
  // `replicate` sees the limit at its next Poll().
  absl::Status Allow(Lsn position);

 private:
  explicit PauseRequest(pg::Connection session) : session_(std::move(session)) {}

  pg::Connection session_;
};

// The pause lock, as `replicate` uses it. It starts paused, without the lock. Once Poll() has taken
// the lock, only a later Poll() yields it, so nothing is applied freely while a PauseRequest has
// it. The apply thread must call Poll() whenever IsDue(), even when idle.
class PauseLock {
 public:
  PauseLock(pg::Connection& target, std::string slot) : target_(target), slot_(std::move(slot)) {}

  // Yields the lock to a PauseRequest that waits for it, or takes it back. Returns Cancelled if a
  // cutover has finished the replication meanwhile.
  // `waited` is for how long apply had to be held up beforehand.
  absl::Status Poll(absl::Duration waited = absl::ZeroDuration());
  // Describes the session that has the lock, as pg::DescribeSessions() does.
  absl::StatusOr<std::string> DescribeHolder();

  bool IsDue() const { return MonotonicNow() >= next_poll_; }

  bool is_paused() const { return is_paused_; }
  // Whether a table has a request (state/tables.h). Poll() asks, as that takes no further round
  // trip.
  bool has_request() const { return has_request_; }
  // The LSN up to which transactions may be applied while paused. It is 0/0 until the first
  // Allow().
  Lsn limit() const { return limit_; }

 private:
  pg::Connection& target_;
  std::string slot_;
  bool is_paused_ = true;
  bool has_request_ = false;
  Lsn limit_;
  absl::Time next_poll_ = absl::InfinitePast();
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_APPLY_PAUSE_H_
