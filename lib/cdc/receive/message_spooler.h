// Writes the pgoutput messages that the receiver reads to the spool.
#ifndef PGBARGE_LIB_CDC_RECEIVE_MESSAGE_SPOOLER_H_
#define PGBARGE_LIB_CDC_RECEIVE_MESSAGE_SPOOLER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "lib/cdc/assemble/receive_queue.h"
#include "lib/cdc/assemble/table_registry.h"
#include "lib/cdc/types/column_types.h"
#include "lib/pg/shared_connection.h"
#include "lib/spool/spool.h"
#include "proto_decode/pgoutput.h"

namespace pgbarge::cdc {

// Turns pgoutput messages into spooled changes and the events that describe them, in arrival order
// and up to the end LSN. It does not know how the messages were fetched.
class MessageSpooler {
 public:
  MessageSpooler(spool::Spool& spool, TableRegistry& tables, Lsn start, std::optional<Lsn> end)
      : changes_(spool), events_(spool), tables_(tables), position_(start), end_(end) {}

  // Makes the spooler look up the column types of each later Relation message in `types`, which may
  // query the source through `queries`.
  void DescribeTypes(ColumnTypes& types, pg::SharedConnection& queries) {
    types_ = &types;
    queries_ = &queries;
  }

  // Makes the spooler keep the changes of capture's tables, which it otherwise leaves out.
  void KeepSchemaRecords() { keeps_schema_records_ = true; }

  // Spools one pgoutput message, whose change gets `lsn`. Returns DataLoss if it is malformed or
  // out of order.
  absl::Status Record(absl::string_view bytes, Lsn lsn = Lsn());
  // Records that the source has sent every commit that ends at or before `position`. position()
  // never passes the end LSN, so the next walsender decodes all that comes after that.
  void Advance(Lsn position);
  // Returns what has been spooled since the last call.
  MessageBatch TakeBatch();
  // Records that the source is about to decode afresh from position(), and so to send unfinished
  // transactions and table definitions again.
  void Restart();

  // Replaces the end LSN with a later one, or with none. Call Restart() before Record().
  void MoveEnd(std::optional<Lsn> end) {
    end_ = end;
    overshot_ = false;
  }

  Lsn position() const { return position_; }
  bool ReachedEnd() const { return overshot_ || (end_ && position_ >= *end_); }
  // The bytes received of streamed transactions that have not ended.
  uint64_t open_stream_bytes() const;
  // The XID of the unfinished transaction with the most bytes received, or 0.
  uint32_t LargestUnfinished() const;
  // The total bytes received of transactions that were not streamed.
  uint64_t unstreamed_bytes() const { return unstreamed_bytes_; }

 private:
  enum class State { kIdle, kInTransaction, kInStreamBlock };

  // The definition in force for a table, and how many Relation messages came before it.
  struct Definition {
    TableId id = 0;
    uint64_t sequence = 0;
    bool is_of_capture = false;
  };
  using Definitions = absl::flat_hash_map<uint32_t, Definition>;

  struct OpenStream {
    Definitions definitions;  // The server sends Relation messages to each transaction separately.
    uint64_t bytes = 0;
  };

  absl::Status On(const proto::Begin& begin);
  absl::Status On(const proto::Commit& commit);
  absl::Status On(const proto::Relation& relation);
  absl::Status On(const proto::Type& type);
  absl::Status On(const proto::StreamStart& start);
  absl::Status On(const proto::StreamStop& stop);
  absl::Status On(const proto::StreamCommit& commit);
  absl::Status On(const proto::StreamAbort& abort);
  absl::Status OnMessage(const proto::LogicalMessage& message, absl::string_view bytes);
  absl::Status OnChange(uint32_t subxid, absl::Span<const uint32_t> oids, absl::string_view bytes);

  absl::Status Move(State from, State to);
  void EmitCommit(Event::Kind kind, uint32_t xid, const proto::Commit& commit);
  void EmitStreamChanges();
  void Emit(Event event);

  spool::Log changes_;
  spool::Log events_;
  uint64_t described_bytes_ = 0;  // How much of `changes_` the events cover.

  TableRegistry& tables_;
  ColumnTypes* types_ = nullptr;
  pg::SharedConnection* queries_ = nullptr;
  Definitions definitions_;
  absl::flat_hash_map<uint32_t, OpenStream> streams_;
  uint64_t relation_count_ = 0;
  uint64_t unstreamed_bytes_ = 0;
  std::vector<TableId> table_ids_;  // Reused by OnChange(), to save an allocation.

  State state_ = State::kIdle;
  uint32_t xid_ = 0;
  uint32_t subxid_ = 0;
  Lsn message_lsn_;
  bool has_schema_records_ = false;  // Among the changes that no event describes yet.

  Lsn position_;
  std::optional<Lsn> end_;
  bool keeps_schema_records_ = false;
  bool overshot_ = false;  // A commit that ends beyond `end_` has come.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_MESSAGE_SPOOLER_H_
