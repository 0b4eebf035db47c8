// Row changes and transactions, as a Sink sees them.
#ifndef PGBARGE_LIB_CDC_CHANGE_H_
#define PGBARGE_LIB_CDC_CHANGE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "lib/cdc/table.h"
#include "lib/cdc/value.h"
#include "proto_decode/lsn.h"
#include "proto_decode/pgoutput.h"

namespace pgbarge::cdc {

// A logical decoding message: the arguments of a pg_logical_emit_message() call.
struct Message {
  absl::string_view prefix;
  absl::string_view content;  // Bytes; text is in the database's encoding.
  bool transactional = false;
};

// What a DDL command has done to the published tables, or to an enum. A command that both drops
// and alters objects gives two of these.
struct SchemaChange {
  struct Object {
    std::string type;      // As from pg_identify_object(), such as "table column".
    std::string identity;  // Likewise, such as "public.orders.total".
    // These two stay the same through a rename. A column has its table's OID, and its own number.
    uint32_t oid = 0;
    int column = 0;
    bool is_dropped = false;
    // Its state after the command, as a JSON object that docs/formats.md describes.
    std::string properties = "{}";
  };

  std::string tag;  // As in "ALTER TABLE".
  std::vector<Object> objects;
};

// Why a table's existing rows are sent, from the least that the sink's own may be wrong to the
// most.
enum class Sync : char {
  kNone,      // The change is one that a transaction has made on the source.
  kSnapshot,  // The table is part of the first snapshot.
  kNew,       // The table has joined the publication, or has a new name.
  kAgain,     // Someone has asked for the rows, or they have a new column with a default.
  kStale,     // Any row that the sink has under that name may have other values by now, or be gone.
};

struct Change {
  // kMessage and kSchema come only where the options ask for them.
  enum class Kind : char { kInsert, kUpdate, kDelete, kTruncate, kMessage, kSchema };

  // The row after an insert or an update. Otherwise it is empty.
  Row row() const { return table == nullptr ? Row() : Row(*table, new_row, false); }
  // The values that identify the row: the columns of the replica identity, before an update or a
  // delete and after an insert. Under REPLICA IDENTITY FULL, that is the whole row. It is empty if
  // the change is published through a partitioned table that lacks its partition's identity.
  Row key() const {
    if (table == nullptr) return {};
    return {*table, old_kind == proto::OldRow::kAbsent ? new_row : old_row,
            old_kind != proto::OldRow::kFull};
  }

  Kind kind = Kind::kInsert;

  const Table* table = nullptr;  // Null for kTruncate, kMessage and kSchema.
  // The rows as they were sent. One that is present has a value for each of the table's columns.
  proto::OldRow old_kind = proto::OldRow::kAbsent;  // An update may omit it if the key is the same.
  proto::Tuple old_row;
  proto::Tuple new_row;  // Empty for kDelete.

  // For kTruncate. The published tables that CASCADE reached are listed too.
  absl::Span<const Table* const> truncated;
  bool restart_identity = false;

  Message message;  // For kMessage.

  const SchemaChange* schema = nullptr;  // For kSchema.
  Sync sync = Sync::kNone;
  Lsn lsn;  // Of its own WAL record, where the options ask for that. Otherwise 0/0.
};

// Changes in source order, less those that were rolled back. They may not fit in memory.
class Changes {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const Change&)>;

  virtual ~Changes() = default;

  // Reads from the start, as often as you like, up to the first error of `visit` or of the spill
  // file. A Change and the bytes of its rows last only until its visit returns. Any thread may
  // call it.
  virtual absl::Status ForEach(Visitor visit) const = 0;

  // About as many bytes as the source sent.
  virtual uint64_t byte_size() const = 0;
};

// A committed transaction. A copy keeps its changes readable, and so keeps their memory or disk.
//
// A snapshot, a table sync, and a message that is not transactional are each delivered as a
// Transaction too. They have no `xid`, InfinitePast() as their time, and a `commit_lsn` one byte
// before their end.
struct Transaction {
  uint32_t xid = 0;
  Lsn commit_lsn;  // Identifies the transaction, and grows with each.
  Lsn end_lsn;     // The LSN to store with its data, and to resume from.
  absl::Time commit_time;
  std::shared_ptr<const Changes> changes;  // Never null; may hold no change.
  // If true, the changes are an insert for each row that existed at `end_lsn`, table by table. They
  // replace all that the sink has. ForEach() reads them from the source, whose vacuum is held back
  // for as long as a copy of this Transaction exists.
  bool is_snapshot = false;
  // If true, the changes are the rows that some tables had at `end_lsn`: for each table a truncate,
  // unless a snapshot has just replaced it, and then an insert for each row.
  bool is_table_sync = false;
  bool more_follow = false;  // More tables follow at once, in a table sync of the same moment.
  bool has_ddl = false;      // If false, no change is of kind kSchema.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CHANGE_H_
