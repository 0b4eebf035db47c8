// The SQL decoding reader, which catches up on a backlog faster than a walsender does.
#ifndef PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_
#define PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/cdc/receive/receiver_context.h"
#include "lib/pg/connection.h"
#include "lib/source/slots.h"

namespace pgbarge::cdc {

// Reads a backlog with pg_logical_slot_get_binary_changes(), a range of WAL at a time. The source
// then sends in bulk, and not once for each message.
//
// That function advances its slot before the changes are delivered. So this class reads from a
// temporary copy of the slot, which is dropped with the object. The real slot advances only to the
// sink's durable LSN.
class SqlReader {
 public:
  // Each range is decoded again from the slot copy's restart_lsn, so the source spills a large
  // transaction to disk repeatedly, even if its tables are not published. Beyond this much of
  // source::LargeTransactionBytes() for a range, the walsender is faster.
  static constexpr uint64_t kMaxLargeBytes = 32 * kMiB;

  // Connects and copies the slot, which is quick and works while the slot is in use. An error says
  // why SQL decoding cannot be used now.
  static absl::StatusOr<SqlReader> Open(const ReceiverContext& context);
  // Terminates the session of every SqlReader of the real `slot`, which drops their slot copies.
  // After a lost connection such a session may linger, and retain WAL.
  static absl::Status DropLostSlotCopy(pg::Connection& connection, const std::string& slot);

  // Reads from the spooler's LSN, and returns OK once the walsender is the better choice: within
  // catch_up_lag of the current WAL LSN, after a large transaction, or at the options' end LSN.
  // Returns FailedPrecondition if SQL decoding proves unsuitable. It stays at most two ranges ahead
  // of the sink, and advances the real slot, which no walsender may be using. All that was spooled
  // is valid, even after an error.
  absl::Status Run();

 private:
  SqlReader(const ReceiverContext& context, pg::Connection connection, std::string slot_copy);

  // Fails if the real slot waits for standbys, or the copy's restart_lsn is too far behind.
  absl::Status CheckUsable(const source::SlotLsns& slot_copy);
  // Decodes and spools the WAL up to `until`. Returns the number of bytes that the source sent.
  absl::StatusOr<uint64_t> ReadRange(Lsn until);
  // Whether the last range exceeded kMaxLargeBytes, or unfinished streamed transactions exceed
  // catch_up_lag.
  absl::StatusOr<bool> MetLargeTransactions();
  // Passes what was spooled to the receive queue. `quiet`, at the end of a range, has the sink
  // flushed.
  absl::Status Enqueue(bool quiet);
  absl::Status WaitUntilDelivered(Lsn position);

  const ReceiverContext& context_;
  pg::Connection connection_;
  std::string slot_copy_;
  absl::Time next_confirmation_;
  uint64_t large_bytes_ = 0;  // LargeTransactionBytes() of the slot copy, after the last range.
};

// Whether a server's SQL decoding is free of the bugs that move a slot backwards, or release
// catalog rows that it still needs. `version` is as in server_version_num.
bool DecodesRangesSafely(int version);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_
