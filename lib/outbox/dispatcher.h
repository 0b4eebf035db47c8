// Hands the outbox's events to handlers. docs/outbox.md has the whole picture.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCHER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCHER_H_

#include <libpq-fe.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace pgbarge::outbox {

// Its text is UTF-8.
struct Event {
  int64_t id = 0;  // The same in every delivery. It rises within a key.
  absl::Time published;
  std::string topic;
  std::string key;  // Empty if it has none.
  std::map<std::string, std::string> headers;
  std::string payload;
  int attempt = 1;  // One more than its recorded failures.
};

// Handlers run on the dispatcher's threads, several at once, but one at a time for a key, in commit
// order. An error or an exception is a failed attempt. Their arguments last for the call.
//
// The token is stopped when the result is no longer wanted: at the timeout, at shutdown, or with
// the loss of the lease. The key waits until the call returns, and other keys go on.

// At least once: after a crash, a key's latest events come again, in order.
using Handler = std::function<absl::Status(const Event&, const std::stop_token&)>;
// Likewise, for events in the order of their ids. If it fails for several, each is tried on its
// own.
using BatchHandler = std::function<absl::Status(absl::Span<const Event>, const std::stop_token&)>;
// What it writes on the connection is committed exactly once. It must leave the transaction open,
// which the server ends if it is idle for a lease, or if a statement outlasts the timeout.
using TransactionalHandler =
    std::function<absl::Status(const Event&, PGconn*, const std::stop_token&)>;

// Gets every event of one topic. It is created at first use, and starts at the oldest event in the
// log. Any number of processes can serve it; up to 32 get a share.
struct Subscription {
  std::string name;  // Like a topic: 1 to 255 bytes, with no white space at either end.
  std::string topic;
  std::variant<Handler, BatchHandler, TransactionalHandler> handler;

  int concurrency = 8;   // 1 to 1024. A transactional handler takes a connection for each.
  int batch_size = 100;  // The most events for a BatchHandler. It never waits for more.
  absl::Duration handler_timeout = absl::Minutes(1);
  size_t memory_limit = size_t{32} << 20;  // For events in hand. One more event may go beyond it.

  // The delay doubles from the first to the longest, less up to half at random.
  absl::Duration first_retry_delay = absl::Seconds(1);
  absl::Duration longest_retry_delay = absl::Minutes(10);
  int max_attempts = 10;  // Then the event is dead.
  // Keeps a key's later events waiting until its dead one is redriven or discarded.
  bool block_key_when_dead = false;
};

struct DispatcherOptions {
  std::string database;  // A libpq connection string or URI. Each subscription connects to it.
  // Waits for publishers' notifications, on one more connection. Behind a pooler, which cannot
  // pass them on, that takes a direct `listen_database`.
  bool listen = true;
  std::string listen_database;
  absl::Duration poll_interval = absl::Milliseconds(200);
  // Others take over from a process that is dead or frozen for this long. At least 500 ms.
  absl::Duration lease = absl::Seconds(10);
  // How long running handlers may go on after a stop request.
  absl::Duration shutdown_timeout = absl::Seconds(5);
  bool prepared_statements = true;  // They turn themselves off where they do not work.
  // Returns once no committed event is left in any process's share, but for dead and blocked ones.
  bool drain = false;
};

// Serves `subscriptions` until `stop` is requested, then stores their progress and hands their
// lanes over. Once it has connected, it outlasts any outage. Returns:
//   OK                  It has stopped cleanly, or drained.
//   DeadlineExceeded    Likewise, but a handler that ignores its token is still running.
//   InvalidArgument     The options are wrong.
//   Unavailable         It could not connect at the start.
//   FailedPrecondition  Anything else, such as a schema that is missing or newer.
absl::Status Dispatch(const DispatcherOptions& options,
                      const std::vector<Subscription>& subscriptions, const std::stop_token& stop);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCHER_H_
