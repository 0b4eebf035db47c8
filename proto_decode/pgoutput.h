// The messages of pgoutput, protocol versions 1 to 4, as views over their bytes.
//
// Names follow "Logical Replication Message Formats" in the PostgreSQL manual. Every string_view
// and Tuple borrows from the bytes given to Decode(). Strings are in the client encoding.
#ifndef PGBARGE_PROTO_DECODE_PGOUTPUT_H_
#define PGBARGE_PROTO_DECODE_PGOUTPUT_H_

#include <cstdint>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "proto_decode/lsn.h"
#include "proto_decode/tuple.h"

namespace pgbarge::proto {

struct Begin {
  Lsn commit_lsn;
  absl::Time commit_time;
  uint32_t xid = 0;
};

struct Commit {
  Lsn commit_lsn;  // Where the commit record starts.
  Lsn end_lsn;     // Where it ends: the position to store, confirm and restart from.
  absl::Time commit_time;
};

struct Origin {
  Lsn commit_lsn;
  absl::string_view name;
};

enum class ReplicaIdentity : char { kDefault = 'd', kNothing = 'n', kFull = 'f', kIndex = 'i' };

// From here to LogicalMessage, `xid` is the subtransaction's inside a stream block, and else 0.

struct Relation {
  struct Column {
    bool is_key = false;
    absl::string_view name;
    uint32_t type_oid = 0;
    int32_t type_modifier = -1;
  };

  uint32_t xid = 0;
  uint32_t oid = 0;
  absl::string_view schema;  // Empty for pg_catalog.
  absl::string_view name;
  ReplicaIdentity identity = ReplicaIdentity::kDefault;
  std::vector<Column> columns;
};

// For a domain, `oid` is the domain's but the names are its base type's.
struct Type {
  uint32_t xid = 0;
  uint32_t oid = 0;
  absl::string_view schema;  // Empty for pg_catalog.
  absl::string_view name;
};

// What `old_row` holds. A key has the full width, with NULL in the other columns.
enum class OldRow : char { kAbsent = 0, kKey = 'K', kFull = 'O' };

struct Insert {
  uint32_t xid = 0;
  uint32_t relation_oid = 0;
  Tuple new_row;
};

struct Update {
  uint32_t xid = 0;
  uint32_t relation_oid = 0;
  OldRow old_kind = OldRow::kAbsent;
  Tuple old_row;
  Tuple new_row;
};

struct Delete {
  uint32_t xid = 0;
  uint32_t relation_oid = 0;
  OldRow old_kind = OldRow::kKey;
  Tuple old_row;
};

struct Truncate {
  uint32_t xid = 0;
  bool cascade = false;
  bool restart_identity = false;
  std::vector<uint32_t> relation_oids;
};

// Here the server sends the top-level xid, even for a message from a subtransaction.
struct LogicalMessage {
  uint32_t xid = 0;
  bool transactional = false;
  Lsn lsn;
  absl::string_view prefix;
  absl::string_view content;
};

// Protocol 2.

struct StreamStart {
  uint32_t xid = 0;
  bool first_block = false;
};

struct StreamStop {};

struct StreamCommit {
  uint32_t xid = 0;
  Commit commit;
};

// The server does not send one for every subtransaction that it streamed and then rolled back.
struct StreamAbort {
  uint32_t xid = 0;
  uint32_t subxid = 0;  // Equals `xid` when the whole transaction is rolled back.
  Lsn abort_lsn;        // This and `abort_time` are sent only with parallel streaming.
  absl::Time abort_time;
};

// Protocol 3.

struct PreparedTransaction {
  Lsn lsn;  // Start of the record that the message reports.
  Lsn end_lsn;
  absl::Time time;
  uint32_t xid = 0;
  absl::string_view gid;
};

struct BeginPrepare : PreparedTransaction {};
struct Prepare : PreparedTransaction {};
struct StreamPrepare : PreparedTransaction {};
struct CommitPrepared : PreparedTransaction {};

struct RollbackPrepared {
  Lsn prepare_end_lsn;
  Lsn rollback_end_lsn;
  absl::Time prepare_time;
  absl::Time rollback_time;
  uint32_t xid = 0;
  absl::string_view gid;
};

using Message =
    std::variant<Begin, Commit, Origin, Relation, Type, Insert, Update, Delete, Truncate,
                 LogicalMessage, StreamStart, StreamStop, StreamCommit, StreamAbort, BeginPrepare,
                 Prepare, StreamPrepare, CommitPrepared, RollbackPrepared>;

// What a message's layout depends on, besides its own bytes.
struct DecodeContext {
  bool in_stream_block = false;     // Between a StreamStart and its StreamStop.
  bool parallel_streaming = false;  // The stream was started with streaming 'parallel'.
};

// Decodes exactly one message. Anything cut short, too long or malformed is DataLoss.
absl::StatusOr<Message> Decode(absl::string_view bytes, DecodeContext context = {});

}  // namespace pgbarge::proto

#endif  // PGBARGE_PROTO_DECODE_PGOUTPUT_H_
