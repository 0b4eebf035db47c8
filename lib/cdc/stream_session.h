// Stream(), as one of a series of calls that feed the same sink.
#ifndef PGBARGE_LIB_CDC_STREAM_SESSION_H_
#define PGBARGE_LIB_CDC_STREAM_SESSION_H_

#include <memory>
#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/stream.h"
#include "lib/cdc/types/column_types.h"

namespace pgbarge::cdc {

// What outlasts a session.
struct SessionState {
  std::shared_ptr<TableRegistry> tables = std::make_shared<TableRegistry>();
  std::optional<ColumnTypes> types;  // If set, the source is asked about them.
  // If set, the sink has been given all up to `options.start`, but has only this much durable.
  std::optional<Lsn> durable;
  // Read each transaction once before the sink gets it. A damaged spill file then ends the session
  // between two transactions, from where another can go on without giving the sink a row twice.
  bool checks_spill_files = false;
};

absl::Status StreamSession(const StreamOptions& options, SessionState& session_state, Sink& sink,
                           const std::stop_token& stop);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_STREAM_SESSION_H_
