// Publisher, which writes events to the outbox. See docs/outbox.md.
#ifndef PGBARGE_LIB_OUTBOX_PUBLISHER_H_
#define PGBARGE_LIB_OUTBOX_PUBLISHER_H_

#include <libpq-fe.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace pgbarge::outbox {

inline constexpr size_t kMaxPayload = size_t{8} << 20;
inline constexpr size_t kMaxBatch = size_t{128} << 20;  // All text of one call.

// Returned in place of an id for a message that was left out because its dedupe key had been used.
inline constexpr int64_t kDuplicate = 0;

// An event to publish. All its strings are text without NUL bytes, in the encoding of the caller's
// connection, or else in UTF-8.
struct Message {
  std::string topic;  // 1 to 255 bytes, with no white space at either end.
  std::string payload;
  // Up to 1024 bytes. Events with the same topic and key are handled in commit order. For that,
  // publishing waits for any open transaction that has published that key. Empty: no order.
  std::string key;
  std::map<std::string, std::string> headers;  // Up to 64 kB as JSON.
  // If set, later messages with the same topic and dedupe key are left out for `dedupe_for`.
  std::string dedupe_key;
  absl::Duration dedupe_for = absl::Hours(24);
};

struct PublisherOptions {
  // A libpq connection string or URI. Empty is for a publisher that only uses its callers'
  // connections, and wakes no dispatcher.
  std::string database;
  int max_connections = 8;  // For the publisher's own transactions. Further callers wait.
  // Wakes dispatchers with at most one NOTIFY in 10 ms, on one more connection. Without it, they
  // find events when they next poll.
  bool notify = true;
  bool prepared_statements = true;  // Turned off automatically where they do not work.
};

// Publishes events, from any number of threads. It connects on demand, and again after a connection
// is lost.
//
// Each Publish() is one round trip, writes all of its messages or none, and returns their ids.
// Errors:
//   InvalidArgument     A message is past a limit.
//   Unavailable         Running the whole transaction again may work, as after a deadlock.
//   FailedPrecondition  Anything else, such as a schema that is missing or newer.
class Publisher {
 public:
  explicit Publisher(const PublisherOptions& options = {});
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  // Takes up to a second to send a last notification.
  ~Publisher();

  // Publishes in the transaction that is open on `connection`, which no other thread may use
  // meanwhile. After an error, roll the transaction back. After its commit, call Committed().
  absl::StatusOr<int64_t> Publish(PGconn* connection, const Message& message);
  absl::StatusOr<std::vector<int64_t>> PublishBatch(PGconn* connection,
                                                    absl::Span<const Message> messages);
  // Wakes the dispatchers. Never waits.
  void Committed();

  // Publishes in a transaction of the publisher's own. If the connection is lost, the transaction
  // may still have committed: a dedupe key makes it safe to try again.
  absl::StatusOr<int64_t> Publish(const Message& message);
  absl::StatusOr<std::vector<int64_t>> PublishBatch(absl::Span<const Message> messages);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_PUBLISHER_H_
