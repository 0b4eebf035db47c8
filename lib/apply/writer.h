#ifndef PGBARGE_LIB_APPLY_WRITER_H_
#define PGBARGE_LIB_APPLY_WRITER_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lib/apply/executor.h"
#include "lib/apply/planner.h"
#include "lib/apply/stats.h"
#include "lib/cdc/change.h"

namespace pgbarge::apply {

// Writes changes in one target transaction at a time, a buffer's worth at once.
//
// After any error but an interruption, call Restart() before anything else.
class Writer {
 public:
  enum class Mode {
    // A failure spoils the transaction, and does not tell which change is to blame. This needs no
    // savepoints, many of which would slow down the target's other sessions.
    kFast,
    // A buffer that fails is undone and written again row by row. A failure then is a real one.
    kCareful,
  };

  Writer(pg::Connection& source, pg::Connection& target, std::string slot, bool binary,
         size_t buffer_bytes);

  // `commit_lsn` is 0/0 for an early part, which fails at anything that depends on commit order.
  absl::Status Add(const cdc::Changes& changes, Lsn commit_lsn);
  // Writes what is buffered.
  absl::Status Drain();
  // Moves the stored position and commits, after a Drain(). Adds what it committed to `stats`.
  absl::Status Commit(Lsn from, Lsn to, Stats& stats);
  // Rolls back, and forgets all that it knew of the target. `mode` holds until the next commit.
  absl::Status Restart(Mode mode);

  // How many updates and deletes it has been given, ever.
  size_t replaced_rows() const { return replaced_rows_; }
  // After an error in careful mode: the source transaction to blame.
  Lsn blamed() const { return blamed_; }

 private:
  absl::Status Buffer(Operation operation);
  absl::Status Begin();
  absl::Status WriteCarefully();
  absl::Status Undo();
  absl::Status RecordMissing(const std::vector<const Operation*>& missing);

  pg::Connection& target_;
  std::string slot_;
  Planner planner_;
  Executor executor_;
  const std::array<std::string, 2> fire_deferred_triggers_ = {"SET CONSTRAINTS ALL IMMEDIATE",
                                                              "SET CONSTRAINTS ALL DEFERRED"};

  Mode mode_ = Mode::kFast;
  bool in_transaction_ = false;
  bool has_early_part_ = false;
  Lsn blamed_;
  Stats uncommitted_;
  size_t replaced_rows_ = 0;

  size_t buffer_bytes_;
  std::vector<Operation> operations_;
  std::unique_ptr<char[]> rows_;  // NOLINT(*-avoid-c-arrays): left untouched until it is needed.
  size_t rows_used_ = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_WRITER_H_
