// The receiver thread, which reads the slot and spools its messages.
#ifndef PGBARGE_LIB_CDC_RECEIVE_RECEIVER_H_
#define PGBARGE_LIB_CDC_RECEIVE_RECEIVER_H_

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/wait.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/cdc/receive/sql_reader.h"
#include "lib/cdc/receive/walsender_reader.h"
#include "lib/pg/shared_connection.h"

namespace pgbarge::cdc {

// Reads the slot into the ReceiveQueue, through a walsender or through SQL decoding, whichever is
// faster. Each reader starts at the MessageSpooler's LSN, so a switch neither loses nor repeats a
// commit.
class Receiver {
 public:
  // Starts a walsender on the slot, from an LSN that the slot has not passed.
  using StreamStarter = std::function<absl::StatusOr<pg::Connection>(Lsn)>;

  Receiver(const ReceiverContext& context, pg::SharedConnection& queries,
           StreamStarter start_stream);

  // Reads until an error or a stop request. Then enqueues that status as MessageBatch::end. It
  // begins with `stream`, a walsender that was started at the spooler's LSN, or else with `early`,
  // from SqlReader::OpenEarly(), or else with a new walsender.
  void Run(std::optional<pg::Connection> stream, std::optional<SqlReader> early);

 private:
  absl::Status ReadWithEitherReader(std::optional<pg::Connection> stream,
                                    std::optional<SqlReader> early);
  // Reads from the walsender until SQL decoding would be faster, and returns a reader for that.
  // Returns ResourceExhausted if the spool stays full.
  absl::StatusOr<SqlReader> ReadFromWalsender(WalsenderReader& reader);
  absl::Status CatchUp(SqlReader& reader);
  absl::Status CheckSourceIsUp();
  // Waits for free space in the spool, and calls `meanwhile` repeatedly. Returns ResourceExhausted
  // if the spool is still full when the sink has freed all that it can.
  absl::Status WaitForRoom(absl::FunctionRef<absl::Status()> meanwhile);
  // Waits for free space in the spool, and sends status updates so that the walsender does not time
  // out. Returns ResourceExhausted after half of `network_timeout`, or if the sink can free no
  // more.
  absl::Status Pause(WalsenderReader& reader);
  // Waits for free space in the spool while no reader is open. Fails if one transaction does not
  // fit by itself.
  absl::Status WaitForRoomBetweenReaders();
  absl::StatusOr<bool> ShouldCatchUp();
  // Whether decoding from `restart` to the spooler's LSN would meet large transactions again.
  absl::StatusOr<bool> IsCostlyToReadAgain(Lsn restart);
  absl::Status PostponeCatchUp(const absl::Status& reason);

  const ReceiverContext& context_;
  pg::SharedConnection& queries_;
  StreamStarter start_stream_;

  // The lag is checked again only when both this byte count and this time have been reached.
  uint64_t next_lag_check_bytes_ = 0;
  absl::Time next_lag_check_time_ = absl::InfinitePast();
  Backoff catch_up_backoff_{absl::Seconds(10), absl::Hours(1)};
  // Readings of source::LargeTransactionBytes() for the slot, by the spooler's LSN at the time.
  std::map<Lsn, uint64_t> large_bytes_;

  absl::Time next_shutdown_check_ = absl::InfinitePast();
  absl::Time next_pause_notice_ = absl::InfinitePast();
  std::set<uint32_t> oversized_;  // Transactions that have once filled the spool by themselves.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_RECEIVER_H_
