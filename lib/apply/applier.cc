#include "lib/apply/applier.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/apply/error_messages.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/state/fail.h"

namespace pgbarge::apply {
namespace {

// What it costs to hold on to a transaction, besides its changes.
constexpr uint64_t kTransactionOverhead = 256;

// Limits a batch, because the target cannot prune a row's old versions before the commit. Within
// one transaction, each write to a busy row is therefore slower than the last. Such a row is
// written once between any two changes that prevent merging.
constexpr size_t kMaxMergeObstacles = 2000;

// A commit that waits for the disk holds up apply, and the source keeps its WAL until the next one.
constexpr absl::Duration kDurableCommitInterval = absl::Seconds(1);

// A smaller batch is written sooner by one writer.
constexpr uint64_t kMinPooledBytes = 32 * kKiB;

// Large enough that the target's pause between two buffers is lost in the noise.
uint64_t BufferBytes(uint64_t memory_limit) { return std::min(memory_limit / 16, 16 * kMiB); }
uint64_t BatchListBytes(uint64_t memory_limit) { return memory_limit / 16; }

// Whether writing the same changes again, more carefully, could get further or tell more.
bool CallsForReplay(const absl::Status& status) {
  return !status.ok() && !IsInterruption(status) && !IsNeedsText(status) &&
         !absl::IsDataLoss(status) && pg::SqlState(status) != state::kProgressMoved;
}

WriterOptions OptionsOfEachWriter(const ApplierOptions& options) {
  WriterOptions each = {.policy = options.policy,
                        .binary = options.binary,
                        .buffer_bytes = BufferBytes(options.memory_limit) / options.writers,
                        .read_ahead = options.read_ahead,
                        .schema_changes = options.schema_changes};
  each.read_ahead.max_readers =
      (options.read_ahead.max_readers + options.writers - 1) / options.writers;
  return each;
}

}  // namespace

uint64_t ApplierMemory(uint64_t memory_limit) {
  // The buffer, its index by key, its rows as parameters, and libpq's copy of those.
  return 4 * BufferBytes(memory_limit) + BatchListBytes(memory_limit);
}

absl::StatusOr<bool> HasChanges(const cdc::Transaction& transaction) {
  bool has_changes = false;
  absl::Status read = transaction.changes->ForEach([&](const cdc::Change& /*first*/) {
    has_changes = true;
    return absl::CancelledError("");  // Only ends the loop.
  });
  if (read.ok() || has_changes) return has_changes;
  return read;
}

Applier::Applier(pg::SharedConnection& source, pg::Connection& target,
                 const ApplierOptions& options, const SyncFilter& filter, Stats& stats)
    : policy_(options.policy),
      writer_(source, target, filter, OptionsOfEachWriter(options)),
      schema_changes_(options.schema_changes),
      stats_(stats),
      // A batch stays in the spool until it commits, and should not have to be spilled for that.
      max_batch_bytes_(std::min(options.memory_limit / 4, 32 * kMiB)),
      max_transactions_(BatchListBytes(options.memory_limit) / kTransactionOverhead),
      filter_(filter),
      received_(options.position),
      sent_(options.position),
      position_(options.position),
      durable_(options.position),
      next_durable_commit_(MonotonicNow() + kDurableCommitInterval),
      writers_ahead_(options.writers_ahead),
      skips_(options.skips) {
  if (options.writers > 1) {
    pool_.emplace(source, writer_, filter, OptionsOfEachWriter(options), options.writers);
  }
}

absl::Status Applier::Receive(const cdc::Transaction& transaction) {
  if (transaction.commit_lsn < received_) {
    return absl::DataLossError(absl::StrFormat("the source sent the transaction at %s out of order",
                                               transaction.commit_lsn.ToString()));
  }
  return writers_ahead_.CheckHistory(std::exchange(received_, transaction.end_lsn),
                                     transaction.end_lsn,
                                     {transaction.commit_lsn, transaction.commit_time});
}

absl::Status Applier::Write(const cdc::Transaction& transaction) {
  RETURN_IF_ERROR(Receive(transaction));
  if (!pool_ || transaction.commit_lsn < writers_ahead_.end() || writer_.is_wary() ||
      skips_.contains(transaction.commit_lsn) || !pool_->Add(transaction)) {
    RETURN_IF_ERROR(WritePooled());
    return Add(transaction, *transaction.changes);
  }
  if (pool_->locks().must_read()) {
    RETURN_IF_ERROR(FreeConnection());
    RETURN_IF_ERROR(pool_->locks().Read(writer_.connection()));
  }
  const bool is_full = pool_->bytes() >= max_batch_bytes_ || pool_->locks().is_spent() ||
                       pool_->batch().size() >= max_transactions_ / 2;
  return is_full ? WritePooled() : absl::OkStatus();
}

// Has the pool write what it has collected, or else gives that to the first writer.
absl::Status Applier::WritePooled() {
  if (!pool_) return absl::OkStatus();
  const absl::Cleanup clear = [&] { pool_->Clear(); };
  if (pool_->bytes() >= kMinPooledBytes) {
    if (!batch_.empty()) {
      RETURN_IF_ERROR(CloseBatch(batch_.back().end_lsn));
    }
    const bool is_durable = TakeDurableCommit();
    ASSIGN_OR_RETURN(const auto move, MoveTo(pool_->batch().back().end_lsn, pool_->batch()));
    ASSIGN_OR_RETURN(const bool is_written, pool_->Write(move, is_durable, stats_));
    if (is_written) {
      RecordCommit(move.to, pool_->batch(), is_durable);
      return absl::OkStatus();
    }
  }
  for (const cdc::Transaction& transaction : pool_->batch()) {
    RETURN_IF_ERROR(Add(transaction, *transaction.changes));
  }
  return absl::OkStatus();
}

absl::StatusOr<Lsn> Applier::Flush(Lsn position) {
  if (early_ == Early::kWriting) return durable_;
  RETURN_IF_ERROR(writers_ahead_.CheckHistory(received_, position, {}));
  received_ = std::max(received_, position);
  const bool must_be_durable = is_durable_commit_due();
  RETURN_IF_ERROR(WritePooled());
  if (position > position_) {
    RETURN_IF_ERROR(CloseBatch(position));
  }
  if (must_be_durable && durable_ < position_) {
    RequireDurable();
    RETURN_IF_ERROR(Commit(position_));
  }
  return durable_;
}

absl::Status Applier::WriteEarly(uint32_t xid, const cdc::Changes& part) {
  if (early_ == Early::kGivenUp) return absl::OkStatus();
  if (early_ == Early::kNone) {
    // What came before need not wait for this transaction, nor be replayed with it.
    if (!batch_.empty()) {
      RETURN_IF_ERROR(CloseBatch(batch_.back().end_lsn));
    }
    LOG(INFO) << "applying large transaction " << xid << " while it arrives";
    early_ = Early::kWriting;
  }
  return Recover(writer_.Add(part, /*commit_lsn=*/std::nullopt));
}

absl::Status Applier::FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) {
  RETURN_IF_ERROR(Receive(transaction));
  if (early_ == Early::kWriting && skips_.contains(transaction.commit_lsn)) {
    RETURN_IF_ERROR(
        Recover(NeedsRetry(Retry::kInCommitOrder, "the large transaction is to be skipped")));
  }
  const bool was_writing = std::exchange(early_, Early::kNone) == Early::kWriting;
  RETURN_IF_ERROR(Add(transaction, was_writing ? rest : *transaction.changes));
  return batch_.empty() ? absl::OkStatus() : CloseBatch(transaction.end_lsn);
}

absl::Status Applier::AbandonEarly() {
  if (early_ == Early::kWriting) {
    RETURN_IF_ERROR(
        Recover(NeedsRetry(Retry::kInCommitOrder, "the large transaction does not end here")));
  }
  early_ = Early::kNone;
  return absl::OkStatus();
}

absl::Status Applier::FreeConnection() { return Recover(writer_.FreeConnection()); }

// NOLINTBEGIN(misc-no-recursion): RecoverInHalves() calls these for ever smaller batches.
absl::Status Applier::Add(const cdc::Transaction& transaction, const cdc::Changes& unwritten) {
  batch_.push_back(transaction);
  load_.bytes += transaction.changes->byte_size();
  const size_t obstacles_before = writer_.merge_obstacles();
  const absl::Status added = WriteOrSkip(transaction.commit_lsn, unwritten);
  load_.merge_obstacles += writer_.merge_obstacles() - obstacles_before;
  RETURN_IF_ERROR(Recover(added));
  if (batch_.empty()) return absl::OkStatus();  // A replay has committed it.

  const bool too_many = batch_.size() >= max_transactions_ || writer_.locks().is_spent();
  if (early_ == Early::kWriting) {
    // The batch cannot close. Giving up wastes the early work, so it is allowed to grow further.
    return too_many || load_.merge_obstacles >= 10 * kMaxMergeObstacles
               ? Recover(NeedsRetry(Retry::kInCommitOrder,
                                    "too many others commit before the large one"))
               : absl::OkStatus();
  }
  if (too_many || writer_.has_schema_changes()) return CloseBatch(transaction.end_lsn);
  if (load_.bytes < max_batch_bytes_ && load_.merge_obstacles < kMaxMergeObstacles &&
      !writer_.has_many_updates()) {
    return absl::OkStatus();
  }
  // More is coming, so the next batch is prepared while the target finishes this one.
  absl::Status sent = writer_.Drain();
  if (sent.ok()) sent = SendCommit(transaction.end_lsn);
  return Recover(sent);
}

absl::Status Applier::WriteOrSkip(Lsn commit_lsn, const cdc::Changes& all) {
  const SomeChanges rest = writers_ahead_.Rest(all, commit_lsn);
  const cdc::Changes& changes = commit_lsn < writers_ahead_.end() ? rest : all;
  const auto skip = skips_.find(commit_lsn);
  if (skip == skips_.end()) return writer_.Add(changes, commit_lsn);
  return skip->second == state::Skip::kAll
             ? writer_.Skip(changes, commit_lsn)
             : writer_.Add(changes, commit_lsn, /*skips_schema_changes=*/true);
}

absl::Status Applier::CloseBatch(Lsn position) {
  RETURN_IF_ERROR(Recover(writer_.Drain()));
  if (position <= position_) return absl::OkStatus();
  RETURN_IF_ERROR(Recover(TryCommit(position)));
  return position > position_ ? Commit(position) : absl::OkStatus();
}

// Handles the result of a write. If `cause` calls for a replay: rolls back, writes the batch again
// in commit order, and commits as much of it as the target accepts. Returns the error for what the
// target rejected, if anything. Any other `cause` is returned as it is.
absl::Status Applier::Recover(const absl::Status& cause) {
  if (!CallsForReplay(cause)) return cause;
  LOG(INFO) << "rolling back to replay the batch: " << FirstLine(cause);
  ++stats_.fallbacks;
  if (RetryOf(cause).value_or(Retry::kWithConflictHandling) == Retry::kWithConflictHandling) {
    writer_.BeWary();
  }
  if (early_ == Early::kWriting) early_ = Early::kGivenUp;

  if (pg::IsServerTrouble(cause) && batch_.size() > 1) return RecoverInHalves();

  absl::Status rejection;
  absl::Status replay = ReplayCarefully();
  for (; CallsForReplay(replay) && !batch_.empty(); replay = ReplayCarefully()) {
    if (pg::IsServerTrouble(replay)) {
      if (batch_.size() == 1) return ExplainServerTrouble(batch_.front().commit_lsn, replay);
      RETURN_IF_ERROR(RecoverInHalves());
      return rejection;
    }
    const Lsn failed_lsn = writer_.failed_lsn();
    rejection = StoppedAt(failed_lsn, replay);
    CHECK_GT(
        std::erase_if(batch_, [&](const auto& later) { return later.commit_lsn >= failed_lsn; }),
        0U);
  }
  RETURN_IF_ERROR(replay);
  if (!batch_.empty()) {
    RETURN_IF_ERROR(Commit(batch_.back().end_lsn));
  }
  return rejection;
}

// Writes the batch again as two target transactions. It is for a batch that may be too large for
// the target's resources, where no single transaction is at fault.
absl::Status Applier::RecoverInHalves() {
  writer_.locks().Halve();
  RETURN_IF_ERROR(Restart(BatchWriter::Mode::kFast));
  const std::vector<cdc::Transaction> transactions = std::exchange(batch_, {});
  load_ = {};
  for (size_t count = 1; count <= transactions.size(); ++count) {
    const cdc::Transaction& transaction = transactions[count - 1];
    RETURN_IF_ERROR(Add(transaction, *transaction.changes));
    if (count == transactions.size() / 2 || count == transactions.size()) {
      RETURN_IF_ERROR(CloseBatch(transaction.end_lsn));
    }
  }
  return absl::OkStatus();
}

// NOLINTEND(misc-no-recursion)

absl::Status Applier::ReplayCarefully() {
  absl::Status replay = ReplayOnce();
  while (CallsForReplay(replay) && writer_.has_schema_changes() &&
         schema_changes_->TryAnotherWay(replay)) {
    replay = ReplayOnce();
  }
  return replay;
}

absl::Status Applier::ReplayOnce() {
  RETURN_IF_ERROR(Restart(batch_.empty() ? BatchWriter::Mode::kFast : BatchWriter::Mode::kCareful));
  for (const cdc::Transaction& transaction : batch_) {
    RETURN_IF_ERROR(WriteOrSkip(transaction.commit_lsn, *transaction.changes));
  }
  return writer_.Drain();
}

absl::Status Applier::Restart(BatchWriter::Mode mode) {
  RETURN_IF_ERROR(writer_.Restart(mode));
  sent_ = position_;
  return absl::OkStatus();
}

// Returns whether the next commit is to be durable.
bool Applier::TakeDurableCommit() {
  if (!is_durable_commit_due()) return false;
  next_durable_commit_ = MonotonicNow() + kDurableCommitInterval;
  return true;
}

absl::Status Applier::SendCommit(Lsn position) {
  CHECK(early_ != Early::kWriting);
  const bool is_durable = TakeDurableCommit();
  ASSIGN_OR_RETURN(const state::ProgressMove move, MoveTo(position, batch_));
  sent_ = position;
  load_ = {};
  const auto on_committed = [this, position, is_durable](const Stats& counts) {
    LOG_IF(WARNING, counts.conflicts > 0)
        << "conflicts added to table pgbarge.conflicts: " << counts.conflicts;
    stats_ += counts;
    const auto end = absl::c_partition_point(
        batch_, [&](const auto& written) { return written.end_lsn <= position; });
    RecordCommit(position, absl::MakeSpan(batch_).first(end - batch_.begin()), is_durable);
    batch_.erase(batch_.begin(), end);
  };
  return writer_.SendCommit({state::MoveProgressRequest(policy_.slot, move)}, is_durable,
                            on_committed);
}

absl::Status Applier::TryCommit(Lsn position) {
  RETURN_IF_ERROR(SendCommit(position));
  return writer_.FreeConnection();
}

absl::Status Applier::Commit(Lsn position) {
  absl::Status status = TryCommit(position);
  return IsOutdated(status) ? status : Annotate(status, "could not commit on the target");
}

absl::StatusOr<state::ProgressMove> Applier::MoveTo(
    Lsn position, const std::vector<cdc::Transaction>& batch) const {
  state::ProgressMove move = {
      .from = sent_, .to = position, .skips = skips_, .writers_ahead = writers_ahead_.end()};
  for (size_t count = batch.size(); count > 0 && move.last_commit.lsn == Lsn(); --count) {
    const cdc::Transaction& written = batch[count - 1];
    ASSIGN_OR_RETURN(const bool has_changes, HasChanges(written));
    if (has_changes) move.last_commit = {.lsn = written.commit_lsn, .time = written.commit_time};
  }
  return move;
}

void Applier::RecordCommit(Lsn position, absl::Span<const cdc::Transaction> batch,
                           bool is_durable) {
  for (auto mark = skips_.lower_bound(position_); mark != skips_.end() && mark->first < position;
       ++mark) {
    const Lsn lsn = mark->first;
    if (absl::c_none_of(batch, [&](const auto& written) { return written.commit_lsn == lsn; })) {
      LOG(WARNING) << "nothing was skipped at " << lsn << ", as no transaction commits there";
    } else {
      LOG(WARNING) << "skipping "
                   << (mark->second == state::Skip::kAll ? "" : "the schema changes of ")
                   << "the transaction that commits at " << lsn
                   << (lsn < writers_ahead_.end()
                           ? ", except for what other writers had committed before a crash"
                           : "");
    }
  }
  stats_.transactions += batch.size();
  position_ = position;
  sent_ = std::max(sent_, position);
  if (is_durable) durable_ = position;
}

}  // namespace pgbarge::apply
