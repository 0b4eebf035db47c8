// Leaves out the changes that some of several writers had committed before a crash.
#ifndef PGBARGE_LIB_APPLY_WRITERS_AHEAD_H_
#define PGBARGE_LIB_APPLY_WRITERS_AHEAD_H_

#include <utility>
#include <vector>

#include "lib/apply/plan/shares.h"

namespace pgbarge::apply {

// The writers whose stored progress is beyond the applied LSN.
class WritersAhead {
 public:
  explicit WritersAhead(std::vector<state::WriterProgress> writers)
      : writers_(std::move(writers)) {}

  // The LSN at which all writers are level again, or 0/0.
  Lsn end() const;

  // Returns those of `changes`, which commit at `commit_lsn`, that no writer has committed.
  SomeChanges Rest(const cdc::Changes& changes, Lsn commit_lsn) const;

  // Takes a step of the stream, in which only `commit` has come. Refuses if a writer has applied
  // another transaction there, as it has if the source was restored from a backup since.
  absl::Status CheckHistory(Lsn from, Lsn to, const state::Commit& commit) const;

 private:
  std::vector<state::WriterProgress> writers_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_WRITERS_AHEAD_H_
