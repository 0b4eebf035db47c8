// Sends the events of `pgbarge outbox dispatch` to a destination, or to standard output.
#ifndef PGBARGE_CMD_PGBARGE_OUTBOX_RELAY_H_
#define PGBARGE_CMD_PGBARGE_OUTBOX_RELAY_H_

#include <stop_token>

#include "absl/status/status.h"
#include "lib/outbox/dispatcher.h"
#include "lib/sinks/sinks.h"

namespace pgbarge::cli {

// Serves `subscription`, whose handler it sets. An event is finished once the destination has
// acknowledged it. Only one that the destination refuses has failed.
absl::Status DispatchTo(const outbox::DispatcherOptions& options, outbox::Subscription subscription,
                        const sinks::SinkOptions& sink, const std::stop_token& stop);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_OUTBOX_RELAY_H_
