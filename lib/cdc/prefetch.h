// Starts on a backlog while the caller is still getting ready to stream it.
#ifndef PGBARGE_LIB_CDC_PREFETCH_H_
#define PGBARGE_LIB_CDC_PREFETCH_H_

#include <memory>
#include <optional>
#include <stop_token>
#include <thread>

#include "lib/cdc/receive/sql_reader.h"
#include "lib/source/slots.h"

namespace pgbarge::cdc {

absl::StatusOr<spool::Spool> OpenSpool(const StreamOptions& options);

// A spool with all that fills it.
struct Intake {
  Intake(spool::Spool opened, std::shared_ptr<TableRegistry> registry, const StreamOptions& options,
         Lsn start, Lsn durable);

  std::shared_ptr<TableRegistry> tables;
  spool::Spool spool;
  ReceiveQueue queue;
  MessageSpooler spooler;
};

// Reads the first ranges of a backlog through SQL decoding, on a thread of its own. It reads a
// temporary copy of the slot and confirms nothing, so it can be dropped at any time.
class Prefetch {
 public:
  // Starts reading at `options.start`. `options.end` is where the backlog ends, `slot` what the
  // source says of the slot, and `round_trip` how far away it is. Returns null if SQL decoding is
  // not worth it.
  static std::unique_ptr<Prefetch> Start(const StreamOptions& options, const source::SlotLsns& slot,
                                         absl::Duration round_trip);

  // Whether a stream with `options` would begin with exactly these changes.
  bool Fits(const StreamOptions& options) const;

  Intake& intake() { return intake_; }
  // Waits until they are read, and returns their reader unless that has failed. `stop` cuts the
  // wait short.
  std::optional<SqlReader> Join(const std::stop_token& stop);

 private:
  Prefetch(const StreamOptions& options, spool::Spool spool, const std::vector<Lsn>& ends);

  StreamOptions options_;
  Intake intake_;
  std::optional<ReceiverContext> context_;
  std::optional<SqlReader> reader_;
  std::jthread thread_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_PREFETCH_H_
