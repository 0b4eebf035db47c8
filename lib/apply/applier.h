#ifndef PGBARGE_LIB_APPLY_APPLIER_H_
#define PGBARGE_LIB_APPLY_APPLIER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/apply/batch_writer.h"
#include "lib/apply/stats.h"
#include "lib/cdc/sink.h"
#include "lib/state/progress.h"

namespace pgbarge::apply {

struct ApplierOptions {
  Policy policy;
  // As stored on the target.
  Lsn position;
  state::Skips skips;
  bool binary = true;  // As the stream was started.
  // The whole process's limit. The applier takes ApplierMemory() of it.
  uint64_t memory_limit = 0;
};

uint64_t ApplierMemory(uint64_t memory_limit);

// Whether the source sends a transaction without changes depends on how it happens to decode it.
absl::StatusOr<bool> HasChanges(const cdc::Transaction& transaction);

// Gives a session the replica role, and commits that are on disk when they return.
absl::Status ConfigureApplySession(pg::Connection& target);

// The Sink that writes to PostgreSQL, exactly once.
//
// A batch is a run of whole source transactions. It is one target transaction, which also moves the
// stored position. At a change that the target rejects, all source transactions before that one are
// committed, and nothing of it. The error is then from StoppedAt() (failure.h). NeedsText (plan.h)
// asks for a new stream in text.
class Applier : public cdc::Sink {
 public:
  // `target` has been through ConfigureApplySession(). `source` serves catalog queries.
  Applier(pg::Connection& source, pg::Connection& target, const ApplierOptions& options,
          const SyncFilter& filter, Stats& stats);

  absl::Status Write(const cdc::Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;

  bool AcceptsEarly() const override {
    return !policy_.row_by_row && position_ >= newest_snapshot_;
  }
  absl::Status WriteEarly(uint32_t xid, const cdc::Changes& part) override;
  absl::Status FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) override;
  absl::Status AbandonEarly() override;

  // Call this before any other use of the target's connection between two of the calls above.
  absl::Status FreeConnection();

  Lsn position() const { return position_; }

 private:
  enum class Early {
    kNone,
    kWriting,  // The target transaction holds early parts, so it must not commit.
    kGivenUp,  // They were rolled back. That transaction will be written whole.
  };

  // The totals that decide when a batch is full.
  struct BatchLoad {
    uint64_t bytes = 0;
    size_t merge_obstacles = 0;
  };

  absl::Status Add(const cdc::Transaction& transaction, const cdc::Changes& unwritten);
  absl::Status WriteOrSkip(Lsn commit_lsn, const cdc::Changes& changes);
  absl::Status CloseBatch(Lsn position);
  absl::Status Recover(const absl::Status& cause);
  absl::Status RecoverInHalves();
  absl::Status ReplayCarefully();
  absl::Status Commit(Lsn position);
  absl::StatusOr<state::Commit> LastCommit() const;  // Of those in the batch that have changes.
  absl::Status CheckProgress(const pg::Result& moved, Lsn position);

  Policy policy_;
  Writer writer_;
  Stats& stats_;
  uint64_t largest_batch_bytes_;
  size_t most_transactions_;

  Lsn newest_snapshot_;
  Lsn position_;
  state::Skips skips_;
  std::vector<cdc::Transaction> batch_;  // In commit order, to replay after a failure.
  BatchLoad load_;
  Early early_ = Early::kNone;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_APPLIER_H_
