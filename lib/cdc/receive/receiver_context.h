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

// What the two gears share: where they read from, and where their messages go.
struct ReceiverContext {
  // How much is read before it is handed on, and so by how much the spool can exceed its limit.
  static constexpr uint64_t kMaxReadChunk = 256 * kKiB;

  // Passes a cut of the recorder to the inbox, and spills what memory cannot hold. After
  // ResourceExhausted, read no more until the spool has room.
  absl::Status Enqueue(MessageBatch batch) const;
  // Decoding looks the publication up as of each change. Where it finds none, PostgreSQL 18 only
  // warns and leaves the change out, while older servers fail. `read` is the outcome of reading.
  absl::Status CheckPublicationFound(const pg::Connection& connection,
                                     const absl::Status& read) const;

  const StreamOptions& options;
  std::stop_token stop;
  spool::Spool& spool;
  MessageSpooler& spooler;
  ReceiveQueue& queue;
};

pg::ConnectOptions SourceOptions(const StreamOptions& options, const std::stop_token& stop);
// The same, for a session that will decode.
pg::ConnectOptions DecodingOptions(const StreamOptions& options, const std::stop_token& stop);
absl::StatusOr<pg::Connection> ConnectToSource(const pg::ConnectOptions& options);

// pgoutput's options: names, and values as literals. Both gears thus get the same bytes.
std::vector<std::pair<std::string, std::string>> PluginOptions(const StreamOptions& options);

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_RECEIVER_CONTEXT_H_
