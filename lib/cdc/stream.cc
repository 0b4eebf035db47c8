#include "lib/cdc/stream.h"

#include "lib/base/status.h"
#include "lib/cdc/options.h"
#include "lib/cdc/stream_session.h"
#include "lib/source/option_names.h"

namespace pgbarge::cdc {

absl::Status Stream(const StreamOptions& options, Sink& sink, const std::stop_token& stop) {
  RETURN_IF_ERROR(source::NameOptions(CheckOptions(
      {.catch_up_lag = options.catch_up_lag, .network_timeout = options.network_timeout})));
  SessionState session_state;
  return source::NameOptions(StreamSession(options, session_state, sink, stop));
}

}  // namespace pgbarge::cdc
