// Administration of an outbox: its status, its dead events, and its subscriptions. Each
// function connects to `database`, a libpq connection string or URI, and returns the errors that
// Dispatch() does. NotFound means that a subscription or an event does not exist.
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

// A subscription's backlog, as of the progress that its dispatchers last saved.
struct SubscriptionStatus {
  std::string name;
  std::string topic;
  int workers = 0;      // Dispatchers whose lease has not expired.
  int64_t pending = 0;  // In the log, and not finished.
  int64_t parked = 0;   // Waiting for a retry, or behind an event of their key that is.
  int64_t dead = 0;
  absl::Duration lag;      // The age of the oldest event that is pending or parked.
  bool holds_log = false;  // Events past the retention time are kept for it.
};

struct OutboxStatus {
  absl::Duration retention;
  int64_t log_bytes = 0;
  std::vector<SubscriptionStatus> subscriptions;  // By name.
};

// Returns the size of the event log and each subscription's backlog. It counts rows, so its time
// grows with the backlog.
absl::StatusOr<OutboxStatus> ReadStatus(const std::string& database,
                                        const std::stop_token& stop = {});

// An event that has used up its attempts.
struct DeadLetter {
  std::string subscription;
  Event event;  // Its `attempt` is the number of the last attempt.
  std::string error;
  absl::Time died;
  bool blocks_key = false;
};

// Calls `visit` for each dead event (one that has used up its attempts) of `subscription`, or of
// all subscriptions if that is empty, ordered by subscription and id. Stops at the first error of
// `visit`.
absl::Status ListDead(const std::string& database, const std::string& subscription,
                      const std::function<absl::Status(const DeadLetter&)>& visit,
                      const std::stop_token& stop = {});

// Redrive() and Discard() act on a subscription's dead events with `ids`, or on all of them if that
// is empty, and return their number. If one of `ids` is not dead, nothing changes.

// Gives dead events a fresh set of attempts, ahead of the other waiting events of their keys.
absl::StatusOr<int64_t> Redrive(const std::string& database, const std::string& subscription,
                                const std::vector<int64_t>& ids, const std::stop_token& stop = {});
// Deletes dead events. The keys that they blocked continue.
absl::StatusOr<int64_t> Discard(const std::string& database, const std::string& subscription,
                                const std::vector<int64_t>& ids, const std::stop_token& stop = {});

// Creates a subscription, unless it exists with these topics, and returns whether it is new.
// `topics` and `start` are as in struct Subscription.
absl::StatusOr<bool> Subscribe(const std::string& database, const std::string& subscription,
                               const std::string& topics, const std::string& start,
                               const std::stop_token& stop = {});

// Replay() and Purge() fail while a dispatcher serves the subscription.

// Makes the events that the log still has from `start` on come again. Returns how many are pending.
absl::StatusOr<int64_t> Replay(const std::string& database, const std::string& subscription,
                               const std::string& start, const std::stop_token& stop = {});
// Discards a subscription's pending, parked and dead events, and returns their number.
absl::StatusOr<int64_t> Purge(const std::string& database, const std::string& subscription,
                              const std::stop_token& stop = {});

// Deletes the events of this age that every subscription has passed, and returns their number.
absl::StatusOr<int64_t> PurgeLog(const std::string& database, absl::Duration older_than,
                                 const std::stop_token& stop = {});

// Removes a subscription with its progress, and its parked and dead events. Fails while a
// dispatcher serves it.
absl::Status Unsubscribe(const std::string& database, const std::string& subscription,
                         const std::stop_token& stop = {});

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_ADMIN_H_
