// Where messages go: a broker, a webhook, a command or a file. A destination knows nothing of
// tables or events, so the change stream and the outbox share it.
#ifndef PGBARGE_LIB_SINKS_DESTINATIONS_DESTINATION_H_
#define PGBARGE_LIB_SINKS_DESTINATIONS_DESTINATION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace pgbarge::sinks {

using Header = std::pair<std::string, std::string>;

// Its views need last only for the call that takes it.
struct Message {
  absl::string_view value;  // JSON on one line, unless it goes to a broker.
  absl::string_view key;    // Empty for none. Messages with the same topic and key stay in order.
  absl::string_view label;  // Names it in an error, as in `table public.t at LSN 0/1A2B3C8`.

  absl::string_view id;  // The same each time that the message is sent. A file needs none.

  // These are only for a broker.
  absl::string_view topic;
  absl::Span<const Header> headers;
  bool is_tombstone = false;  // It has no value at all.
  bool is_barrier = false;    // It must also stay in order with its topic's other keys.

  bool is_unfinished = false;  // Only for a file: the next message goes on in the same line.
};

struct DestinationOptions {
  std::string url;                    // Empty for standard output.
  std::vector<std::string> settings;  // NAME=VALUE, as in the query of a broker's URL.
  std::string default_topic;          // The template for topics, unless the URL has one.
  std::string name;                   // The slot or subscription that it serves.
  uint64_t memory_limit = uint64_t{32} << 20;
  uint64_t rotate_size = 0;  // 0 for never.
  // Once this is set, a file is rotated at the next chance, and it is cleared.
  std::atomic<bool>* rotate_now = nullptr;
  std::atomic<uint64_t>* failures = nullptr;  // If set, it counts the attempts that have failed.
};

// For one thread at a time. It outlasts any outage, and a call blocks while its buffers are full. A
// call returns Cancelled if that goes on for two seconds after a stop request. After any error, it
// can only be destroyed. No error has a credential in it.
class Destination {
 public:
  enum class Kind { kFile, kBatches, kBroker };

  virtual ~Destination() = default;

  virtual Kind kind() const = 0;
  // For a broker: the template for its topics, and whether it wants a tombstone after each delete.
  virtual std::string topic_template() const { return ""; }
  virtual bool wants_tombstones() const { return false; }

  // Returns Unavailable if the other side cannot be reached now. Sends no message.
  virtual absl::Status Probe() { return absl::OkStatus(); }

  // InvalidArgument means that the destination will never take this message or an earlier one.
  virtual absl::Status Send(const Message& message) = 0;
  // Says that what was sent so far may be in another file than what follows.
  virtual absl::Status AllowRotation() { return absl::OkStatus(); }
  // Hurries all messages on their way, and waits up to `patience` for them. Returns how many, from
  // the first that was ever sent, the other side has acknowledged.
  virtual absl::StatusOr<uint64_t> Flush(absl::Duration patience) = 0;
};

// Checks the options, and connects to nothing. The process must ignore SIGPIPE.
absl::StatusOr<std::unique_ptr<Destination>> OpenDestination(const DestinationOptions& options,
                                                             const std::stop_token& stop);

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_DESTINATIONS_DESTINATION_H_
