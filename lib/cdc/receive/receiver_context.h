// What the walsender reader and the SQL decoding reader share: their connection options, and the
// spool and queue that their messages go to.
#ifndef PGBARGE_LIB_CDC_RECEIVE_RECEIVER_CONTEXT_H_
#define PGBARGE_LIB_CDC_RECEIVE_RECEIVER_CONTEXT_H_

#include <cstdint>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/base/byte_size.h"
#include "lib/cdc/assemble/receive_queue.h"
#include "lib/cdc/receive/message_spooler.h"
#include "lib/cdc/stream.h"
#include "lib/pg/connection.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {

// Where a reader's messages go, and the options that it reads with.
struct ReceiverContext {
  // The most bytes that are read before they are enqueued, and so by how much the spool can exceed
  // its limit.
  static constexpr uint64_t kMaxReadChunk = 256 * kKiB;

  // Enqueues a batch from the spooler, and spills what memory cannot hold. After ResourceExhausted,
  // read no more until the spool has room.
  absl::Status Enqueue(MessageBatch batch) const;
  // Refuses if pgoutput did not find the publication. Decoding looks the publication up as of each
  // change. Where it finds none, PostgreSQL 18 only warns and leaves the change out, while older
  // servers fail. `read` is the outcome of reading.
  absl::Status CheckPublicationFound(const pg::Connection& connection,
                                     const absl::Status& read) const;

  const StreamOptions& options;
  std::stop_token stop;
  spool::Spool& spool;
  MessageSpooler& spooler;
  ReceiveQueue& queue;
};

// Returns the options for an ordinary session on the source, tagged as a reader of the slot.
pg::ConnectOptions SourceOptions(const StreamOptions& options, const std::stop_token& stop);
// Returns SourceOptions() with the settings for a session that decodes WAL.
pg::ConnectOptions DecodingOptions(const StreamOptions& options, const std::stop_token& stop);
absl::StatusOr<pg::Connection> ConnectToSource(const pg::ConnectOptions& options);

// Returns pgoutput's options as names and SQL literals. Both readers use them, and so receive the
// same bytes.
std::vector<std::pair<std::string, std::string>> PluginOptions(const StreamOptions& options);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_RECEIVER_CONTEXT_H_
