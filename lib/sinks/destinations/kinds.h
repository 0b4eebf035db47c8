// Opens each kind of destination. OpenDestination() chooses by the URL.
#ifndef PGBARGE_LIB_SINKS_DESTINATIONS_KINDS_H_
#define PGBARGE_LIB_SINKS_DESTINATIONS_KINDS_H_

#include "lib/sinks/destinations/address.h"
#include "lib/sinks/destinations/destination.h"

namespace pgbarge::sinks {

using Opened = absl::StatusOr<std::unique_ptr<Destination>>;

Opened OpenCommand(const DestinationOptions& options, Settings& settings,
                   const std::stop_token& stop);
Opened OpenFile(const DestinationOptions& options, Settings& settings, const std::stop_token& stop);
Opened OpenKafka(const DestinationOptions& options, Settings& settings,
                 const std::stop_token& stop);
Opened OpenNats(const DestinationOptions& options, Settings& settings, const std::stop_token& stop);
Opened OpenWebhook(const DestinationOptions& options, Settings& settings,
                   const std::stop_token& stop);

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_DESTINATIONS_KINDS_H_
