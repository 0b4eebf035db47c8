// The implementation of Stream(), for callers that make a series of sessions with the same sink.
#ifndef PGBARGE_LIB_CDC_STREAM_SESSION_H_
#define PGBARGE_LIB_CDC_STREAM_SESSION_H_

#include <memory>
#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/prefetch.h"
#include "lib/cdc/stream.h"
#include "lib/cdc/types/column_types.h"

namespace pgbarge::cdc {

// The state that is kept from one session to the next.
struct SessionState {
  std::shared_ptr<TableRegistry> tables = std::make_shared<TableRegistry>();
  std::optional<ColumnTypes> types;  // If set, column types are looked up in the source's catalog.
  // If set, the sink has been given all up to `options.start`, but has made it durable only up to
  // this LSN.
  std::optional<Lsn> durable;
  // Read each transaction once before the sink gets it. A damaged spill file then ends the session
  // between two transactions, from where another can go on without giving the sink a row twice.
  bool checks_spill_files = false;
  // The start of the next session, which takes it if it fits. It has tables of its own, and looks
  // up no types.
  std::unique_ptr<Prefetch> prefetch;
};

absl::Status StreamSession(const StreamOptions& options, SessionState& session_state, Sink& sink,
                           const std::stop_token& stop);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_STREAM_SESSION_H_
