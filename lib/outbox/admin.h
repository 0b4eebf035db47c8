// What an operator does to an outbox. Each function connects to `database`, a libpq connection
// string or URI, and fails as Dispatch() does; NotFound is a subscription or event that is not
// there.
#ifndef PGBARGE_LIB_OUTBOX_ADMIN_H_
#define PGBARGE_LIB_OUTBOX_ADMIN_H_

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::outbox {

// As of its last checkpoints.
struct SubscriptionStatus {
  std::string name;
  std::string topic;
  int workers = 0;      // Whose lease runs.
  int64_t pending = 0;  // In the log, and not finished.
  int64_t parked = 0;   // Failed, or behind one that has.
  int64_t dead = 0;
  absl::Duration lag;      // The age of the oldest event that is pending or parked.
  bool holds_log = false;  // Events past the retention time are kept for it.
};

struct OutboxStatus {
  absl::Duration retention;
  int64_t log_bytes = 0;
  std::vector<SubscriptionStatus> subscriptions;  // By name.
};

// It counts rows, so it takes as long as the backlog is large.
absl::StatusOr<OutboxStatus> ReadStatus(const std::string& database,
                                        const std::stop_token& stop = {});

struct DeadLetter {
  std::string subscription;
  Event event;  // `attempt` is its last.
  std::string error;
  absl::Time died;
  bool blocks_key = false;
};

// Visits those of `subscription`, or of all if that is empty, by subscription and id. Stops at the
// first error of `visit`.
absl::Status ListDead(const std::string& database, const std::string& subscription,
                      const std::function<absl::Status(const DeadLetter&)>& visit,
                      const std::stop_token& stop = {});

// These two take a subscription's dead events with `ids`, or all of them if that is empty, and
// return how many there were. If one is not dead, nothing changes.

// Each gets a fresh set of attempts, ahead of what its key has waiting.
absl::StatusOr<int64_t> Redrive(const std::string& database, const std::string& subscription,
                                const std::vector<int64_t>& ids, const std::stop_token& stop = {});
// They are gone for good, and keys that they blocked go on.
absl::StatusOr<int64_t> Discard(const std::string& database, const std::string& subscription,
                                const std::vector<int64_t>& ids, const std::stop_token& stop = {});

// Removes it with its progress, and its parked and dead events. Refused while it is being served.
absl::Status Unsubscribe(const std::string& database, const std::string& subscription,
                         const std::stop_token& stop = {});

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_ADMIN_H_
