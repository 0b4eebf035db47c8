#ifndef PGBARGE_LIB_CDC_RECEIVE_WALSENDER_READER_H_
#define PGBARGE_LIB_CDC_RECEIVE_WALSENDER_READER_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/cdc/receive/read_throttle.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/pg/connection.h"

namespace pgbarge::cdc {

// Reads the slot through a WAL sender, and reports back to it. It never waits for the sink, so a
// slow sink can neither time the stream out nor block the source's shutdown.
class WalsenderReader {
 public:
  // Takes hold of the slot. The server silently starts from the slot's position if that is later
  // than `start`, so check that next.
  static absl::StatusOr<pg::Connection> Start(const StreamOptions& options, Lsn start,
                                              const std::stop_token& stop);

  // `connection` comes from Start().
  WalsenderReader(const ReceiverContext& context, pg::Connection connection);
  WalsenderReader(const WalsenderReader&) = delete;
  WalsenderReader& operator=(const WalsenderReader&) = delete;
  // Confirms what is durable, and lets go of the slot.
  ~WalsenderReader();

  // Hands on what the source has sent, waiting only briefly for it. Call it without pause.
  absl::Status Read();
  // In place of that while reading is paused: tells the source that we are still here.
  absl::Status Report();

 private:
  // True if it ended because the socket had no more.
  absl::StatusOr<bool> ReadChunk(absl::Duration timeout);
  absl::Status Handle(absl::string_view copy_data);
  std::string StatusUpdate(Lsn flushed, bool reply_wanted) const;

  const ReceiverContext& context_;
  pg::Connection connection_;

  ReadThrottle throttle_;
  bool quiet_ = false;
  Lsn sent_;  // The source's newest keepalive position.
  bool pinged_ = false;
  absl::Time next_report_ = absl::InfinitePast();
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_WALSENDER_READER_H_
