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
// default.
absl::Status CheckCanFence(pg::Connection& source,
                           const std::vector<source::PublishedTable>& tables, Findings& findings);

// A fence that is being set up. Lock() makes writers wait, and Commit() commits the triggers. Until
// then it is one open transaction, so a cutover that ends in any other way leaves the source as it
// was.
class Fence {
 public:
  // Locks the tables that lack the triggers, or nothing if the role cannot fence. If a writer is in
  // the way, pg::LostLockWait() is true of the error.
  static absl::StatusOr<Fence> Lock(const pg::ConnectOptions& source,
                                    const std::vector<source::PublishedTable>& tables);

  // Whether the tables have triggers, or will have after Commit().
  bool has_triggers() const { return has_triggers_; }
  bool Covers(const std::vector<source::PublishedTable>& tables) const;

  // Creates the triggers and commits. Fails if the locks have been lost since Lock(). `sql` is
  // committed along with the triggers.
  absl::Status Commit(const std::string& sql);

 private:
  explicit Fence(pg::Connection session) : session_(std::move(session)) {}

  pg::Connection session_;
  std::set<Oid> tables_;
  bool has_triggers_ = false;
  std::string triggers_sql_;  // Creates the triggers that are missing.
};

// Lifts the fence that an earlier cutover has left on these tables of the target.
absl::Status LiftFence(pg::Connection& target, const std::vector<source::PublishedTable>& tables);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_FENCE_H_
