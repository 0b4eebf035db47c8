// The fence that a cutover leaves on the source: triggers that refuse every write to a replicated
// table. They do not fire under the replica role, so replication in the opposite direction passes.
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_FENCE_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_FENCE_H_

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/replicator/preflight/finding_kinds.h"
#include "lib/source/publications.h"

namespace pgbarge::replicator {

// Adds a blocker unless the role can fence `tables`, or the source's database is read-only by
// default. Unless `may_grant`, the role must not need to grant itself a privilege for that.
absl::Status CheckCanFence(pg::Connection& source,
                           const std::vector<source::PublishedTable>& tables, bool may_grant,
                           Findings& findings);

// A fence that is being set up. Lock() makes writers wait, and Commit() commits the triggers. Until
// then it is one open transaction, so a cutover that ends in any other way leaves the source as it
// was.
class Fence {
 public:
  // Connects, and plans the triggers that the tables lack. It locks nothing yet.
  static absl::StatusOr<Fence> Open(const pg::ConnectOptions& source,
                                    const std::vector<source::PublishedTable>& tables);

  // Both lock the tables that lack the triggers, or nothing if the role cannot fence. If a session
  // is in the way, pg::LostLockWait() is true of the error. The first blocks no query, and spares
  // the second the wait for autovacuum to give way.
  absl::Status LockAgainstVacuum() { return LockIn("SHARE UPDATE EXCLUSIVE"); }
  absl::Status Lock() { return LockIn("SHARE ROW EXCLUSIVE"); }

  // Creates the triggers without committing them, so that Commit() has less to do.
  absl::Status CreateTriggers();

  const pg::SessionId& session() const { return session_.session(); }
  bool is_new() const { return !locks_.empty(); }  // Whether any trigger is missing.
  // Whether the tables have triggers, or will have after Commit().
  bool has_triggers() const { return has_triggers_; }
  bool Covers(const std::vector<source::PublishedTable>& tables) const;

  // Creates the triggers and commits. Fails if the locks have been lost since Lock(). `sql` is
  // committed along with the triggers.
  absl::Status Commit(const std::string& sql);

 private:
  explicit Fence(pg::Connection session) : session_(std::move(session)) {}

  absl::Status LockIn(const char* mode);

  pg::Connection session_;
  std::vector<std::string> locks_;
  std::string begin_sql_;  // Empty once the transaction is open.
  std::set<Oid> tables_;
  bool has_triggers_ = false;
  std::string triggers_sql_;  // Creates the triggers that are missing.
};

// Lifts the fence that a cutover has left on these tables.
absl::Status LiftFence(pg::Connection& server, const std::vector<source::PublishedTable>& tables);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_FENCE_H_
