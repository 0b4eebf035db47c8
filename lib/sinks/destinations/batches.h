// A destination that delivers one batch of messages at a time on a thread of its own, and tries
// again until the other side has it.
#ifndef PGBARGE_LIB_SINKS_DESTINATIONS_BATCHES_H_
#define PGBARGE_LIB_SINKS_DESTINATIONS_BATCHES_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "lib/sinks/destinations/destination.h"

namespace pgbarge::sinks {

// A Message that owns its bytes.
class StoredMessage {
 public:
  explicit StoredMessage(const Message& message);

  // Each of these is followed by a NUL.
  absl::string_view topic() const { return Part(0); }
  absl::string_view key() const { return Part(1); }
  absl::string_view id() const { return Part(2); }
  absl::string_view label() const { return Part(3); }
  absl::string_view value() const { return Part(4); }
  absl::string_view topic_and_key() const { return {bytes_.data(), starts_[2]}; }
  const std::vector<Header>& headers() const { return headers_; }
  bool is_barrier() const { return is_barrier_; }
  size_t size() const { return sizeof(*this) + bytes_.size(); }

 private:
  absl::string_view Part(size_t i) const {
    return {bytes_.data() + starts_[i], starts_[i + 1] - starts_[i] - 1};
  }

  std::string bytes_;
  std::array<size_t, 6> starts_ = {};
  std::vector<Header> headers_;
  bool is_barrier_;
};

// Carries batches to the other side.
class Transport {
 public:
  struct Outcome {
    // Unavailable: try again. InvalidArgument: a message is refused. Any other error is final.
    absl::Status status;
    size_t delivered = 0;           // After an error, how many from the batch's start have arrived.
    std::optional<size_t> refused;  // Which message is refused, if that is known.
    absl::Duration retry_after;     // The least wait that the other side has asked for.
  };

  virtual ~Transport() = default;
  virtual absl::Status Probe() { return absl::OkStatus(); }
  virtual Outcome Deliver(absl::Span<const StoredMessage> batch, const std::stop_token& stop) = 0;
};

struct BatchOptions {
  std::string topic_template;  // Set for a broker.
  uint64_t max_messages = 1000;
  uint64_t max_bytes = uint64_t{1} << 20;  // A single larger message still goes.
};

std::unique_ptr<Destination> SendInBatches(std::unique_ptr<Transport> transport,
                                           const BatchOptions& batches,
                                           const DestinationOptions& options,
                                           const std::stop_token& stop);

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_DESTINATIONS_BATCHES_H_
