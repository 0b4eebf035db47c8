// The sinks of `pgbarge stream`: a format, and a destination that acknowledges.
// docs/destinations.md and docs/formats.md describe them.
#ifndef PGBARGE_LIB_SINKS_SINKS_H_
#define PGBARGE_LIB_SINKS_SINKS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/cdc/consumer.h"
#include "lib/source/finding.h"

namespace pgbarge::sinks {

enum class FormatName { kWal2Json, kDebezium };

// The state of a sink, which any thread may use.
struct SinkState {
  std::atomic<uint64_t> changes = 0;       // Given to the format so far.
  std::atomic<uint64_t> sent = 0;          // Messages given to the destination.
  std::atomic<uint64_t> acknowledged = 0;  // Those of them that it has.
  std::atomic<uint64_t> failures = 0;      // Attempts to reach it that have failed.
  std::atomic<bool> rotate = false;  // Set it to have a file rotated after the current transaction.
};

struct SinkOptions {
  // A URL of kafka://, nats://, http:// or https://; "exec:" and a command; or the path of a file.
  // Empty means standard output. The process must ignore SIGPIPE.
  std::string to;
  std::vector<std::string> to_options;  // NAME=VALUE, for the destination.
  uint64_t rotate_size = 0;             // For a file. 0 means never.

  // Unset means Debezium's for a broker, and otherwise wal2json's.
  std::optional<FormatName> format;
  std::vector<std::string> format_options;  // NAME=VALUE.
  // Unset means only in Debezium's format, as wal2json's consumers may not expect them.
  std::optional<bool> schema_changes;

  SinkState* state = nullptr;  // If set, it is kept up to date.
};

// Consume() into the destination of `sink`, which takes an eighth of the memory limit. It confirms
// an LSN only once the destination has acknowledged all before it, and outlasts the destination's
// outages. Besides the errors of Consume(), it returns FailedPrecondition for a message that the
// destination will never take.
absl::Status StreamTo(cdc::ConsumeOptions consume, const SinkOptions& sink,
                      const std::stop_token& stop = {});

// Lists all that stands in the way of StreamTo(), as cdc::Check() does. Sends no message.
absl::StatusOr<std::vector<source::Finding>> Check(cdc::ConsumeOptions consume,
                                                   const SinkOptions& sink,
                                                   const std::stop_token& stop = {});

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_SINKS_H_
