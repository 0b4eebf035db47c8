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

// Reads a backlog through SQL decoding, a range of WAL at a time. The source then sends in bulk,
// and not once for each message.
//
// Reading moves a slot before the changes are delivered, so it reads from a cursor: a temporary
// copy of the slot, which goes with this object. The real slot moves only to the durable position.
class SqlReader {
 public:
  // The source spills a large transaction to disk each time that it reads it again, published or
  // not. Beyond this much of source::LargeTransactionBytes() for a range, this gear does not pay.
  static constexpr uint64_t kMaxLargeBytes = 32 * kMiB;

  // Makes the cursor, which is quick and works while the slot is in use. An error says why this
  // gear cannot be used now.
  static absl::StatusOr<SqlReader> Open(const ReceiverContext& context);
  // For after a lost connection, whose session may linger and hold WAL with its cursor.
  static absl::Status DropLostSlotCopy(pg::Connection& connection, const std::string& slot);

  // Reads on from the recorder's position, until the stream gear is the better one: near the head
  // of the WAL, at a large transaction, or at the end position, which it leaves for that gear to
  // announce. After an error too, all that it recorded is good.
  absl::Status Run();

 private:
  SqlReader(const ReceiverContext& context, pg::Connection connection, std::string slot_copy);

  absl::Status CheckUsable(const source::SlotLsns& slot_copy);
  // Returns the size of what the source sent.
  absl::StatusOr<uint64_t> ReadRange(Lsn until);
  absl::StatusOr<bool> MetLargeTransactions();
  absl::Status Enqueue(bool quiet);
  absl::Status WaitUntilDelivered(Lsn position);

  const ReceiverContext& context_;
  pg::Connection connection_;
  std::string slot_copy_;
  absl::Time next_confirmation_;
  uint64_t large_bytes_ = 0;  // Of the cursor, after the last range.
};

// Whether a server's SQL decoding is free of the bugs that move a slot backwards, or release
// catalog rows that it still needs. `version` is as in server_version_num.
bool DecodesRangesSafely(int version);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_
