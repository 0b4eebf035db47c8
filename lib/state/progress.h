// Table pgbarge.progress: how far each replication has come.
#ifndef PGBARGE_LIB_STATE_PROGRESS_H_
#define PGBARGE_LIB_STATE_PROGRESS_H_

#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::state {

// Tells a source transaction from one at the same place in another history of the source.
struct Commit {
  bool operator==(const Commit&) const = default;

  Lsn lsn;  // 0/0 for none.
  absl::Time time;
};

struct Progress {
  Lsn position;
  // The last transaction before that which had any change, where that is known.
  std::optional<Commit> last_commit;
  absl::Time as_of;  // When the source was at that position, roughly.
};

// Within the caller's transaction, completes set-up. From here on the target depends on this very
// slot and publication.
absl::Status StartProgress(pg::Connection& target, const std::string& slot, const Progress& start);

// Reads any format.
absl::StatusOr<std::optional<Progress>> FindProgress(pg::Connection& target,
                                                     const std::string& slot);

// Waits for a predecessor's commit that is still under way, and makes sure that the position is on
// disk once the current transaction has committed.
absl::Status FlushProgress(pg::Connection& target, const std::string& slot);

// The commit LSNs of the source transactions that are marked to be skipped, and not yet passed.
using Skips = std::set<Lsn>;

absl::StatusOr<Skips> ReadSkips(pg::Connection& target, const std::string& slot);
// Adds a mark, unless the position is beyond it. Returns the position, if there is one.
absl::StatusOr<std::optional<Lsn>> MarkSkip(pg::Connection& target, const std::string& slot,
                                            Lsn commit_lsn);

// Moves the position, if it still is `from`. The stored `last_commit` stays if none is given.
pg::Request MoveProgressRequest(const std::string& slot, Lsn from, Lsn to,
                                const Commit& last_commit);
// Given its result: fails unless it has moved. Returns the marks from `from` on; none can be added
// until the transaction ends.
absl::StatusOr<Skips> CheckMoved(const pg::Result& result, const std::string& slot, Lsn from);

}  // namespace pgbarge::state

#endif  // PGBARGE_LIB_STATE_PROGRESS_H_
