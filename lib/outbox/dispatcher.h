// Dispatch(), which reads the outbox's events and calls handlers for them. See docs/outbox.md.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCHER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCHER_H_

#include <libpq-fe.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace pgbarge::outbox {

// A published event, as a handler receives it. All text is UTF-8.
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
// order. An error or an exception is a failed attempt. InvalidArgument says that the event is at
// fault. Their arguments last for the call.
//
// The token is stopped when the result is no longer wanted: at the timeout, at shutdown, or with
// the loss of the lease. The key waits until the call returns, and other keys go on.

// Handles one event, at least once: after a crash, a key's latest events come again, in order.
using Handler = std::function<absl::Status(const Event&, const std::stop_token&)>;
// Handles several events, in the order of their ids, each at least once. If it fails for more than
// one event, each is then tried on its own.
using BatchHandler = std::function<absl::Status(absl::Span<const Event>, const std::stop_token&)>;
// Handles one event in a transaction, so that what it writes on the connection is committed exactly
// once. It must leave the transaction open. The server ends the transaction if it is idle for the
// lease time, or if a statement outlasts `handler_timeout`.
using TransactionalHandler =
    std::function<absl::Status(const Event&, PGconn*, const std::stop_token&)>;

// What a process has done for a subscription, as of its last checkpoint. Any thread may read it.
struct DispatchCounters {
  std::atomic<uint64_t> handled = 0;
  std::atomic<uint64_t> failures = 0;
  std::atomic<uint64_t> died = 0;
  std::atomic<uint64_t> revived = 0;  // Those of `died` whose death an outage has explained.
  std::atomic<int64_t> outage_milliseconds = 0;  // How long every attempt has been failing.
};

// A named consumer of every event of its topics, which is created at first use. Any number of
// processes can serve it; up to 32 get a share of its keys.
struct Subscription {
  std::string name;   // Like a topic: 1 to 255 bytes, with no white space at either end.
  std::string topic;  // Or several, with commas between them. A star stands for any text.
  std::variant<Handler, BatchHandler, TransactionalHandler> handler;

  int concurrency = 8;   // 1 to 1024. A transactional handler takes a connection for each.
  int batch_size = 100;  // The most events for a BatchHandler. It never waits for more.
  absl::Duration handler_timeout = absl::Minutes(1);
  // Bytes of events in memory. One more event may go beyond it.
  size_t memory_limit = size_t{32} << 20;

  // The delay doubles from the first to the longest, less up to half at random.
  absl::Duration first_retry_delay = absl::Seconds(1);
  absl::Duration longest_retry_delay = absl::Minutes(10);
  int max_attempts = 10;  // Then the event is dead.
  // Keeps a key's later events waiting until its dead one is redriven or discarded.
  bool block_key_when_dead = false;
  // While every attempt fails, backs off as a whole and counts none, except for InvalidArgument.
  bool wait_out_outages = true;
  // A handler that tries again by itself can say here for how long it has been failing. That counts
  // as an outage for `counters` and for a drain. It is called beside the handler, and must not
  // block.
  std::function<absl::Duration()> handler_outage = nullptr;

  // Where it starts if it is new: "oldest", "now", an event's id, or a time as in ISO 8601.
  std::string start = "oldest";
  std::shared_ptr<DispatchCounters> counters = std::make_shared<DispatchCounters>();  // Not null.
};

struct DispatcherOptions {
  std::string database;  // A libpq connection string or URI. Each subscription connects to it.
  // Whether to LISTEN for publishers' notifications, on one more connection. A pooler cannot pass
  // them on, so behind one this needs a direct `listen_database`.
  bool listen = true;
  std::string listen_database;
  absl::Duration poll_interval = absl::Milliseconds(200);
  // Others take over from a process that is dead or frozen for this long. At least 500 ms.
  absl::Duration lease = absl::Seconds(10);
  // How long running handlers may go on after a stop request.
  absl::Duration shutdown_timeout = absl::Seconds(5);
  bool prepared_statements = true;  // Turned off automatically where they do not work.
  // Makes Dispatch() return once the subscriptions have no committed event left, except for dead
  // events and those that they block. It fails if an outage outlasts all attempts of an event.
  bool drain = false;
};

// Serves `subscriptions` until `stop` is requested, then stores their progress and lets other
// processes take over. Once it has connected, it outlasts any outage. Returns:
//   OK                  It has stopped cleanly, or drained.
//   DeadlineExceeded    It has stopped, but a handler that ignores its token is still running.
//   InvalidArgument     The options are wrong.
//   Unavailable         It could not connect at the start.
//   FailedPrecondition  Anything else, such as a schema that is missing or newer.
absl::Status Dispatch(const DispatcherOptions& options,
                      const std::vector<Subscription>& subscriptions, const std::stop_token& stop);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCHER_H_
