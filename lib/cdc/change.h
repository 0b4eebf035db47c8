// Row changes and transactions, as a Sink sees them.
#ifndef PGBARGE_LIB_CDC_CHANGE_H_
#define PGBARGE_LIB_CDC_CHANGE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "proto_decode/lsn.h"
#include "proto_decode/pgoutput.h"

namespace pgbarge::cdc {

struct Column {
  bool operator==(const Column&) const = default;

  std::string name;
  uint32_t type_oid = 0;  // As numbered on the source.
  int32_t type_modifier = -1;
  bool is_key = false;  // Part of the replica identity. Under FULL, every column is.
};

// A source table as it was when a change was made, with only its published columns.
//
// Within one call of Stream(), equal definitions have the same address, which stays valid until
// the call returns. So a new address means a new or altered table.
struct Table {
  bool operator==(const Table&) const = default;

  uint32_t oid = 0;
  std::string schema;
  std::string name;
  proto::ReplicaIdentity identity = proto::ReplicaIdentity::kDefault;
  std::vector<Column> columns;
};

struct Change {
  enum class Kind : char { kInsert, kUpdate, kDelete, kTruncate };

  Kind kind = Kind::kInsert;

  // For all but kTruncate. A row that is present has one value for each of the table's columns.
  const Table* table = nullptr;
  proto::OldRow old_kind = proto::OldRow::kAbsent;  // An update may omit it if the key is the same.
  proto::Tuple old_row;
  proto::Tuple new_row;  // Empty for kDelete.

  // For kTruncate. The published tables that CASCADE reached are listed too.
  absl::Span<const Table* const> truncated;
  bool restart_identity = false;
};

// Changes in source order, less those that were rolled back. They may not fit in memory.
class Changes {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const Change&)>;

  virtual ~Changes() = default;

  // Reads from the start, as often as you like, up to the first error of `visit` or of the spill
  // file. A Change and the bytes of its rows last only until its visit returns.
  virtual absl::Status ForEach(Visitor visit) const = 0;

  // About as many bytes as the source sent.
  virtual uint64_t byte_size() const = 0;
};

// A committed transaction. A copy keeps its changes readable, and so keeps their memory or disk.
struct Transaction {
  uint32_t xid = 0;
  Lsn commit_lsn;  // Identifies the transaction.
  Lsn end_lsn;     // The position to store with its data, and to start from again.
  absl::Time commit_time;
  std::shared_ptr<const Changes> changes;  // Never null; may hold no change.
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CHANGE_H_
