#include "lib/cdc/stream.h"

#include "lib/base/byte_size.h"
#include "lib/cdc/stream_session.h"

namespace pgbarge::cdc {

absl::Status Stream(const StreamOptions& options, Sink& sink, const std::stop_token& stop) {
  if (options.catch_up_lag < 64 * kKiB || options.catch_up_lag > kTiB) {
    return absl::InvalidArgumentError("the catch-up lag must be from 64kB to 1TB");
  }
  if (options.network_timeout < absl::Seconds(2) || options.network_timeout > absl::Hours(1)) {
    return absl::InvalidArgumentError("the network timeout must be from 2 seconds to an hour");
  }
  SessionState session_state;
  return StreamSession(options, session_state, sink, stop);
}

}  // namespace pgbarge::cdc
