// The SQL decoding reader, which catches up on a backlog faster than a walsender does.
#ifndef PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_
#define PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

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

  // The most WAL that one call of pg_logical_slot_get_binary_changes() may read. Each call reads
  // again from the slot copy's restart_lsn, and stores its whole result on the source before it
  // sends any. This bounds both, as a transaction is sent whole in the range that has its commit.
  static constexpr uint64_t kMaxRead = 512 * kMiB;

  // Connects and copies the slot, which is quick and works while the slot is in use. An error says
  // why SQL decoding cannot be used now.
  static absl::StatusOr<SqlReader> Open(const ReceiverContext& context);
  // Opens a reader while the caller may still end the slot's earlier readers, and reads a range
  // up to each of `ends`, unless one ends within a large transaction. It leaves the real slot
  // alone. All that was spooled is valid, even after an error. Call Adopt() before Run().
  static absl::StatusOr<SqlReader> OpenEarly(const ReceiverContext& context,
                                             const std::vector<Lsn>& ends);
  // Makes this a reader like one from Open(), with a `context` that has the same spooler.
  absl::Status Adopt(const ReceiverContext& context);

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
  // What the source says of both slots.
  struct SlotState {
    source::SlotLsns real;
    source::SlotLsns copy;
    uint64_t large_bytes = 0;  // The copy's source::LargeTransactionBytes().
  };

  SqlReader(const ReceiverContext& context, pg::Connection connection);

  static absl::StatusOr<SqlReader> Connect(const ReceiverContext& context,
                                           pg::ConnectOptions connect);
  absl::Status CopySlot();
  absl::Status AdvanceCopy();
  // Runs `first`, and then reads `slots_` in the same round trip.
  absl::Status ReadSlots(std::vector<std::function<absl::Status()>> first = {});
  // Fails if the real slot waits for standbys, or the copy's restart_lsn is too far behind.
  absl::Status CheckUsable() const;
  // Decodes, spools and enqueues the WAL up to `until`. Returns the number of bytes that the source
  // sent.
  absl::StatusOr<uint64_t> ReadRange(Lsn until);
  // Moves the spooler to the end of the last range, and has the sink flushed.
  absl::Status PassRange();
  // Passes what was spooled to the receive queue. `quiet`, at the end of a range, has the sink
  // flushed.
  absl::Status Enqueue(bool quiet);
  absl::Status WaitUntilDelivered(Lsn position);

  const ReceiverContext* context_;
  pg::Connection connection_;
  std::string slot_copy_;
  absl::Time next_confirmation_;
  SlotState slots_;
  int ranges_ = 0;
};

// Whether a server's SQL decoding is free of the bugs that move a slot backwards, or release
// catalog rows that it still needs. `version` is as in server_version_num.
bool DecodesRangesSafely(int version);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_SQL_READER_H_
