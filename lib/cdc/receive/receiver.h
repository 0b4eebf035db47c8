#ifndef PGBARGE_LIB_CDC_RECEIVE_RECEIVER_H_
#define PGBARGE_LIB_CDC_RECEIVE_RECEIVER_H_

#include <functional>
#include <map>
#include <set>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/base/wait.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/cdc/receive/sql_reader.h"
#include "lib/cdc/receive/walsender_reader.h"
#include "lib/pg/shared_connection.h"

namespace pgbarge::cdc {

// Reads the slot into the inbox, in whichever gear is faster. Each gear starts at the recorder's
// position, so a change of gear neither loses nor repeats a commit.
class Receiver {
 public:
  // Takes hold of the slot, to read from a position that the slot has not passed.
  using StreamStarter = std::function<absl::StatusOr<pg::Connection>(Lsn)>;

  Receiver(const ReceiverContext& context, pg::SharedConnection& queries,
           StreamStarter start_stream);

  // Goes on with a stream that was started at the recorder's position, until it fails or is
  // stopped, and says so in the inbox.
  void Run(pg::Connection stream);

 private:
  absl::Status ReadWithEitherReader(pg::Connection stream);
  // Returns once the other gear would be faster, and is ready. ResourceExhausted if the spool stays
  // full.
  absl::StatusOr<SqlReader> Follow(WalsenderReader& reader);
  absl::Status CatchUp(SqlReader& reader);
  absl::Status CheckSourceIsUp();
  // ResourceExhausted if the spool is still full when the sink has freed all that it can.
  absl::Status WaitForRoom(absl::FunctionRef<absl::Status()> meanwhile);
  // Keeps the WAL sender waiting for that, but not for long.
  absl::Status Pause(WalsenderReader& reader);
  // Waits for that between gears. Fails at a transaction that does not fit.
  absl::Status MakeRoom();
  absl::StatusOr<bool> ShouldCatchUp();
  // Whether decoding from `restart` to our position would meet large transactions again.
  absl::StatusOr<bool> IsCostlyToReadAgain(Lsn restart);
  absl::Status PostponeCatchUp(const absl::Status& reason);

  const ReceiverContext& context_;
  pg::SharedConnection& queries_;
  StreamStarter start_stream_;

  // The lag is not looked at again before both of these.
  uint64_t next_lag_check_bytes_ = 0;
  absl::Time next_lag_check_time_ = absl::InfinitePast();
  Backoff refusals_{absl::Seconds(10), absl::Hours(1)};
  // The slot's LargeTransactionBytes(), by our position at the time.
  std::map<Lsn, uint64_t> large_bytes_;

  absl::Time next_shutdown_check_ = absl::InfinitePast();
  absl::Time next_pause_notice_ = absl::InfinitePast();
  std::set<uint32_t> oversized_;  // Transactions that have once filled the spool by themselves.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_RECEIVER_H_
