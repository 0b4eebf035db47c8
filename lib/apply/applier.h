// The cdc::Sink that applies source transactions to a PostgreSQL target, in batches.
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
  // The applied LSN and the commit LSNs to skip, both as stored in schema pgbarge on the target.
  Lsn position;
  state::Skips skips;
  bool binary = true;  // Whether the stream sends values in binary.
  // The memory limit of the whole process, in bytes. The Applier uses ApplierMemory() of it.
  uint64_t memory_limit = 0;

  SchemaChanges* schema_changes = nullptr;  // Required if the stream has capture's records.
};

// Returns the bytes that an Applier needs when the process is limited to `memory_limit`.
uint64_t ApplierMemory(uint64_t memory_limit);

// Returns whether `transaction` has at least one change. The source may or may not send an empty
// transaction, depending on how it decodes it.
absl::StatusOr<bool> HasChanges(const cdc::Transaction& transaction);

// Prepares a target session for apply: sets session_replication_role to replica, and makes sure
// that a commit is on disk when it returns.
absl::Status ConfigureApplySession(pg::Connection& target);

// Applies each source transaction to the target exactly once.
//
// A batch is a run of whole source transactions. It is written as one target transaction, which
// also advances the applied LSN stored on the target. If the target rejects a change, all earlier
// source transactions are committed and nothing of the rejected one is. The error then comes from
// StoppedAt() in error_messages.h. An error for which IsNeedsText() holds asks the caller to start
// the stream again in text format.
//
// A source transaction with schema changes ends its batch, as a new enum label is of no use before
// its commit.
//
// An "early" transaction is a large one that is written while the source still streams it, before
// its commit has arrived. There is at most one at a time.
class Applier : public cdc::Sink {
 public:
  // `target` must have been through ConfigureApplySession(). `source` is used for catalog queries.
  Applier(pg::SharedConnection& source, pg::Connection& target, const ApplierOptions& options,
          const SyncFilter& filter, Stats& stats);

  absl::Status Write(const cdc::Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;

  bool AcceptsEarly() const override {
    return !policy_.row_by_row && position_ >= filter_.newest_snapshot();
  }
  absl::Status WriteEarly(uint32_t xid, const cdc::Changes& part) override;
  absl::Status FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) override;
  absl::Status AbandonEarly() override;

  // Ends any open COPY. Call it before using the target's connection for anything else.
  absl::Status FreeConnection();

  Lsn position() const { return position_; }

 private:
  enum class Early {
    kNone,
    kWriting,  // The target transaction holds uncommitted source changes, so it must not commit.
    kGivenUp,  // The early changes were rolled back. The transaction is written at its commit.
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
  absl::Status ReplayOnce();
  absl::Status Commit(Lsn position);
  absl::StatusOr<state::Commit> LastCommit() const;  // The batch's last commit that has changes.
  absl::Status CheckProgress(const pg::Result& moved, Lsn position);

  Policy policy_;
  BatchWriter writer_;
  SchemaChanges* schema_changes_;
  Stats& stats_;
  uint64_t max_batch_bytes_;
  size_t max_transactions_;

  const SyncFilter& filter_;
  Lsn position_;
  state::Skips skips_;
  std::vector<cdc::Transaction> batch_;  // In commit order, to replay after a failure.
  BatchLoad load_;
  Early early_ = Early::kNone;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_APPLIER_H_
