// The walsender reader, which uses the streaming replication protocol.
#ifndef PGBARGE_LIB_CDC_RECEIVE_WALSENDER_READER_H_
#define PGBARGE_LIB_CDC_RECEIVE_WALSENDER_READER_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/cdc/receive/read_throttle.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/pg/connection.h"

namespace pgbarge::cdc {

// Reads the slot through a walsender, and sends it status updates. It never waits for the sink, so
// a slow sink can neither time the stream out nor block the source's shutdown.
class WalsenderReader {
 public:
  // Connects and runs START_REPLICATION. The server silently starts from the slot's
  // confirmed_flush_lsn if that is later than `start`, so the caller must check that next.
  static absl::StatusOr<pg::Connection> Start(const StreamOptions& options, Lsn start,
                                              const std::stop_token& stop);

  // `connection` comes from Start().
  WalsenderReader(const ReceiverContext& context, pg::Connection connection);
  WalsenderReader(const WalsenderReader&) = delete;
  WalsenderReader& operator=(const WalsenderReader&) = delete;
  // Confirms the sink's durable LSN, and releases the slot.
  ~WalsenderReader();

  // Spools and enqueues what the source has sent, waiting only briefly for it. Call it in a loop.
  absl::Status Read();
  // Sends a status update if one is due. Call it instead of Read() while reading is paused, so that
  // the walsender does not time out.
  absl::Status Report();

 private:
  // Spools up to kMaxReadChunk bytes. Returns true if it stopped because the socket had no more.
  absl::StatusOr<bool> ReadChunk(absl::Duration timeout);
  absl::Status Handle(absl::string_view copy_data);
  std::string StatusUpdate(Lsn flushed, bool reply_wanted) const;

  const ReceiverContext& context_;
  pg::Connection connection_;

  ReadThrottle throttle_;
  bool quiet_ = false;
  Lsn sent_;  // The LSN in the source's latest keepalive.
  bool pinged_ = false;
  absl::Time next_report_ = absl::InfinitePast();
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_WALSENDER_READER_H_
