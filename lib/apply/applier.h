// The cdc::Sink that applies source transactions to a PostgreSQL target, in batches.
#ifndef PGBARGE_LIB_APPLY_APPLIER_H_
#define PGBARGE_LIB_APPLY_APPLIER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/apply/batch_writer.h"
#include "lib/apply/session.h"
#include "lib/apply/stats.h"
#include "lib/apply/writer_pool.h"
#include "lib/apply/writers_ahead.h"
#include "lib/cdc/sink.h"
#include "lib/state/progress.h"

namespace pgbarge::apply {

struct ApplierOptions {
  Policy policy;
  // The applied LSN and the commit LSNs to skip, both as stored in schema pgbarge on the target.
  Lsn position;
  state::Skips skips;
  std::vector<state::WriterProgress> writers_ahead;
  bool binary = true;  // Whether the stream sends values in binary.
  // The memory limit of the whole process, in bytes. The Applier uses ApplierMemory() of it.
  uint64_t memory_limit = 0;

  size_t writers = 1;
  // The most readers of all writers together, and how readers and further writers connect.
  ReadAheadOptions read_ahead;

  SchemaChanges* schema_changes = nullptr;  // Required if the stream has capture's records.
};

// Returns the bytes that an Applier needs when the process is limited to `memory_limit`.
uint64_t ApplierMemory(uint64_t memory_limit);

// Returns whether `transaction` has at least one change. The source may or may not send an empty
// transaction, depending on how it decodes it.
absl::StatusOr<bool> HasChanges(const cdc::Transaction& transaction);

// Applies each source transaction to the target exactly once.
//
// A batch is a run of whole source transactions. It is written as one target transaction, which
// also advances the applied LSN stored on the target. If the target rejects a change, all earlier
// source transactions are committed and nothing of the rejected one is. The error then comes from
// StoppedAt() in error_messages.h. An error for which IsNeedsText() holds asks the caller to start
// the stream again in text format.
//
// Most commits do not wait for the target's disk. One does each second, and only its LSN is
// reported as durable. With several writers, a batch without barriers is written by all of them
// (writer_pool.h), and no transaction is applied early.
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
    return !policy_.row_by_row && !pool_ &&
           position_ >= std::max(filter_.newest_snapshot(), writers_ahead_.end());
  }
  absl::Status WriteEarly(uint32_t xid, const cdc::Changes& part) override;
  absl::Status FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) override;
  absl::Status AbandonEarly() override;

  // Makes the next commit wait for the disk. Flush() then commits even if it has nothing new.
  void RequireDurable() { next_durable_commit_ = absl::InfinitePast(); }

  // Call it before using the target's connection for anything else.
  absl::Status FreeConnection();

  Lsn position() const { return position_; }
  Lsn durable() const { return durable_; }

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

  absl::Status Receive(const cdc::Transaction& transaction);
  absl::Status WritePooled();
  absl::Status Add(const cdc::Transaction& transaction, const cdc::Changes& unwritten);
  absl::Status WriteOrSkip(Lsn commit_lsn, const cdc::Changes& all);
  absl::Status CloseBatch(Lsn position);
  absl::Status Recover(const absl::Status& cause);
  absl::Status RecoverInHalves();
  absl::Status ReplayCarefully();
  absl::Status ReplayOnce();
  absl::Status Restart(BatchWriter::Mode mode);
  absl::Status SendCommit(Lsn position);
  absl::Status TryCommit(Lsn position);
  absl::Status Commit(Lsn position);
  absl::StatusOr<state::ProgressMove> MoveTo(Lsn position,
                                             const std::vector<cdc::Transaction>& batch) const;
  void RecordCommit(Lsn position, absl::Span<const cdc::Transaction> batch, bool is_durable);
  bool TakeDurableCommit();
  bool is_durable_commit_due() const { return MonotonicNow() >= next_durable_commit_; }

  Policy policy_;
  BatchWriter writer_;
  std::optional<WriterPool> pool_;
  SchemaChanges* schema_changes_;
  Stats& stats_;
  uint64_t max_batch_bytes_;
  size_t max_transactions_;

  const SyncFilter& filter_;
  Lsn received_;
  Lsn sent_;  // Of the last commit that was sent to the target.
  Lsn position_;
  Lsn durable_;
  absl::Time next_durable_commit_;
  WritersAhead writers_ahead_;
  state::Skips skips_;
  // In commit order, to replay after a failure. It begins with those whose commit is under way.
  std::vector<cdc::Transaction> batch_;
  BatchLoad load_;
  Early early_ = Early::kNone;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_APPLIER_H_
