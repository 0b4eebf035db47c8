// The rows of schema `pgbarge`. Each replication is known by its slot's name.
#ifndef PGBARGE_LIB_STATE_STATE_H_
#define PGBARGE_LIB_STATE_STATE_H_

#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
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

// The commit LSNs of the source transactions that are marked to be skipped, and not yet passed.
using Skips = std::set<Lsn>;

absl::StatusOr<Skips> ReadSkips(pg::Connection& target, const std::string& slot);
// Adds a mark, unless the position is beyond it. Returns the position, if there is one.
absl::StatusOr<std::optional<Lsn>> MarkSkip(pg::Connection& target, const std::string& slot,
                                            Lsn commit_lsn);

// Within the caller's transaction, moves the position. Fails unless it still is `from`. Returns the
// marks from `from` on; none can be added until that transaction ends.
absl::StatusOr<Skips> MoveProgress(pg::Connection& target, const std::string& slot, Lsn from,
                                   Lsn to);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_STATE_H_
