// Table pgbarge.progress: the source LSN up to which each replication has applied.
#ifndef PGBARGE_LIB_STATE_PROGRESS_H_
#define PGBARGE_LIB_STATE_PROGRESS_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

// Identifies a source transaction. The time tells it from one at the same LSN in a source that was
// restored from a backup.
struct Commit {
  bool operator==(const Commit&) const = default;

  Lsn lsn;  // 0/0 for none.
  absl::Time time;
};

struct Progress {
  Lsn position;
  // The last transaction before `position` that had any change, if that is known.
  std::optional<Commit> last_commit;
  absl::Time as_of;  // When the source was at that LSN, roughly.
};

// Stores the first LSN, within the caller's transaction, which completes the set-up. From then on
// the target depends on this very slot and publication.
absl::Status StartProgress(pg::Connection& target, const std::string& slot, const Progress& start);

// Returns the slot's progress, if there is any. Reads any format of the schema.
absl::StatusOr<std::optional<Progress>> FindProgress(pg::Connection& target,
                                                     const std::string& slot);

// Waits for an earlier process's commit that is still under way, and makes sure that the stored LSN
// is on disk once the current transaction has committed.
absl::Status FlushProgress(pg::Connection& target, const std::string& slot);

// What is to be skipped of the source transactions that are marked, by commit LSN. A mark that
// has been passed stays until the next is made.
enum class Skip { kAll, kSchemaChanges };
using Skips = std::map<Lsn, Skip>;

absl::StatusOr<Skips> ReadSkips(pg::Connection& target, const std::string& slot);
// Records that the transaction at `commit_lsn` is to be skipped, unless the stored LSN is beyond
// it. Returns the stored LSN, if there is one.
absl::StatusOr<std::optional<Lsn>> MarkSkip(pg::Connection& target, const std::string& slot,
                                            Lsn commit_lsn, Skip skip);

// One batch's step of the stored LSN.
struct ProgressMove {
  Lsn from;
  Lsn to;
  Commit last_commit;  // The stored one is kept if its LSN is 0/0.
  // What the batch was written with: the marks, and how far other writers were (writers.h).
  Skips skips;
  Lsn writers_ahead;
};

// Returns the query that moves the stored LSN. It fails with kProgressMoved (fail.h) unless that is
// `from`, and with kProgressOutdated if the batch was written without a stored mark or writer's
// progress. No mark can be added until the transaction ends.
pg::Request MoveProgressRequest(const std::string& slot, const ProgressMove& move);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_PROGRESS_H_
