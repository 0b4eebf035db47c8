// The rows of schema `pgbarge`. Each replication is known by its slot's name.
#ifndef PGBARGE_LIB_STATE_STATE_H_
#define PGBARGE_LIB_STATE_STATE_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/catalog/tables.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

// What a replication is meant to be. Committed before anything is made on the source, so that an
// interrupted set-up knows which objects there are its own.
struct Replication {
  std::string slot;
  std::string source_system_id;
  Oid source_database_oid = 0;
  std::string publication;
  Oid publication_oid = 0;  // Known once set-up is complete.
  bool owns_publication = false;
  bool owns_slot = false;
};

absl::StatusOr<std::optional<Replication>> FindReplication(pg::Connection& target,
                                                           const std::string& slot);
absl::Status InsertReplication(pg::Connection& target, const Replication& replication);

// To undo a set-up, in one transaction. The lock keeps a StartProgress() that was cut off from
// completing it after all; false if it has done so already.
absl::StatusOr<bool> LockIfIncomplete(pg::Connection& target, const std::string& slot);
absl::Status DeleteReplication(pg::Connection& target, const std::string& slot);

// Completes set-up. From here on the target depends on this very slot and publication.
absl::Status StartProgress(pg::Connection& target, const std::string& slot, Oid publication_oid,
                           Lsn position);

// The stored position, unless set-up is not complete. Waits for a predecessor's commit that is
// still under way, and makes sure that the position is on disk. Call it outside a transaction.
absl::StatusOr<std::optional<Lsn>> SettleProgress(pg::Connection& target, const std::string& slot);

// Within the caller's transaction, moves the position. Fails unless it still is `from`.
absl::Status MoveProgress(pg::Connection& target, const std::string& slot, Lsn from, Lsn to);

// SQL expressions, so that the server can spell a row's values without sending them back and forth.
struct ConflictValues {
  std::string commit_lsn;
  std::string key;       // A JSON object.
  std::string lost_row;  // A JSON object.
};

// The statement that records a change that was passed over.
std::string RecordConflictSql(const std::string& slot, const std::string& kind,
                              const catalog::TableName& table, const ConflictValues& values);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_STATE_H_
