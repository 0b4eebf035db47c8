#include "lib/apply/applier.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/apply/error_messages.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::apply {
namespace {

// What it costs to hold on to a transaction, besides its changes.
constexpr uint64_t kTransactionOverhead = 256;

// Limits a batch, because the target cannot prune a row's old versions before the commit. Within
// one transaction, each write to a busy row is therefore slower than the last. Such a row is
// written once between any two changes that prevent merging.
constexpr size_t kMaxMergeObstacles = 2000;

// Large enough that the target's pause between two buffers is lost in the noise.
uint64_t BufferBytes(uint64_t memory_limit) { return std::min(memory_limit / 16, 16 * kMiB); }
uint64_t BatchListBytes(uint64_t memory_limit) { return memory_limit / 16; }

// Whether writing the same changes again, more carefully, could get further or tell more.
bool CallsForReplay(const absl::Status& status) {
  return !status.ok() && !IsInterruption(status) && !IsNeedsText(status) &&
         !absl::IsDataLoss(status);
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

absl::Status ConfigureApplySession(pg::Connection& target) {
  return target.Run(R"(
      SET session_replication_role = replica;
      -- A prepared statement keeps its plan, and a scan chosen for a tiny table ruins a large one.
      SET enable_seqscan = off;
      -- A lock that we wait for is then reported as such, before TCP gives up on the session.
      SET lock_timeout = '45s';
      -- The source discards what we confirm. A setting that also waits for a standby stays.
      SELECT pg_catalog.set_config('synchronous_commit', 'local', false)
      WHERE pg_catalog.current_setting('synchronous_commit') OPERATOR(pg_catalog.=) 'off')");
}

Applier::Applier(pg::SharedConnection& source, pg::Connection& target,
                 const ApplierOptions& options, const SyncFilter& filter, Stats& stats)
    : policy_(options.policy),
      writer_(source, target, options.policy, options.binary, BufferBytes(options.memory_limit),
              filter, options.schema_changes),
      schema_changes_(options.schema_changes),
      stats_(stats),
      // A batch stays in the spool until it commits, and should not have to be spilled for that.
      max_batch_bytes_(std::min(options.memory_limit / 4, 32 * kMiB)),
      max_transactions_(BatchListBytes(options.memory_limit) / kTransactionOverhead),
      filter_(filter),
      position_(options.position),
      skips_(options.skips) {}

absl::Status Applier::Write(const cdc::Transaction& transaction) {
  return Add(transaction, *transaction.changes);
}

absl::StatusOr<Lsn> Applier::Flush(Lsn position) {
  if (early_ != Early::kWriting && position > position_) {
    RETURN_IF_ERROR(CloseBatch(position));
  }
  return position_;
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
  if (transaction.commit_lsn < (batch_.empty() ? position_ : batch_.back().end_lsn)) {
    return absl::DataLossError(absl::StrFormat("the source sent the transaction at %s out of order",
                                               transaction.commit_lsn.ToString()));
  }
  batch_.push_back(transaction);
  load_.bytes += transaction.changes->byte_size();
  const size_t obstacles_before = writer_.merge_obstacles();
  const absl::Status added = WriteOrSkip(transaction.commit_lsn, unwritten);
  load_.merge_obstacles += writer_.merge_obstacles() - obstacles_before;
  RETURN_IF_ERROR(Recover(added));

  const bool too_many = batch_.size() >= max_transactions_ || writer_.locks().is_spent();
  if (early_ == Early::kWriting) {
    // The batch cannot close. Giving up wastes the early work, so it is allowed to grow further.
    return too_many || load_.merge_obstacles >= 10 * kMaxMergeObstacles
               ? Recover(NeedsRetry(Retry::kInCommitOrder,
                                    "too many others commit before the large one"))
               : absl::OkStatus();
  }
  const bool full = too_many || writer_.has_schema_changes() || load_.bytes >= max_batch_bytes_ ||
                    load_.merge_obstacles >= kMaxMergeObstacles;
  return full ? CloseBatch(transaction.end_lsn) : absl::OkStatus();
}

absl::Status Applier::WriteOrSkip(Lsn commit_lsn, const cdc::Changes& changes) {
  const auto skip = skips_.find(commit_lsn);
  if (skip == skips_.end()) return writer_.Add(changes, commit_lsn);
  return skip->second == state::Skip::kAll
             ? writer_.Skip(changes, commit_lsn)
             : writer_.Add(changes, commit_lsn, /*skips_schema_changes=*/true);
}

absl::Status Applier::CloseBatch(Lsn position) {
  RETURN_IF_ERROR(Recover(writer_.Drain()));
  if (position <= position_) return absl::OkStatus();
  absl::Status committed = Commit(position);
  if (RetryOf(committed) != Retry::kWithNewPlans && !pg::IsServerTrouble(committed))
    return committed;
  RETURN_IF_ERROR(Recover(committed));
  return position > position_ ? Commit(position) : absl::OkStatus();
}

// Handles the result of a write. If `cause` calls for a replay: rolls back, writes the batch again
// in commit order, and commits as much of it as the target accepts. Returns the error for what the
// target rejected, if anything. Any other `cause` is returned as it is.
absl::Status Applier::Recover(const absl::Status& cause) {
  if (!CallsForReplay(cause)) return cause;
  LOG(INFO) << "rolling back to replay the batch: " << FirstLine(cause);
  ++stats_.fallbacks;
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
  RETURN_IF_ERROR(writer_.Restart(BatchWriter::Mode::kFast));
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
  RETURN_IF_ERROR(
      writer_.Restart(batch_.empty() ? BatchWriter::Mode::kFast : BatchWriter::Mode::kCareful));
  for (const cdc::Transaction& transaction : batch_) {
    RETURN_IF_ERROR(WriteOrSkip(transaction.commit_lsn, *transaction.changes));
  }
  return writer_.Drain();
}

absl::Status Applier::Commit(Lsn position) {
  CHECK(early_ != Early::kWriting);
  const uint64_t conflicts_before = stats_.conflicts;
  ASSIGN_OR_RETURN(const state::Commit last, LastCommit());
  absl::Status status = writer_.Commit(
      state::MoveProgressRequest(policy_.slot, position_, position, last),
      [&](const pg::Result& moved) { return CheckProgress(moved, position); }, stats_);
  if (RetryOf(status) == Retry::kWithNewPlans) return status;
  RETURN_IF_ERROR(Annotate(status, "could not commit on the target"));
  LOG_IF(WARNING, stats_.conflicts > conflicts_before)
      << "conflicts added to table pgbarge.conflicts: " << stats_.conflicts - conflicts_before;
  stats_.transactions += batch_.size();
  position_ = position;
  batch_.clear();
  load_ = {};
  return absl::OkStatus();
}

absl::StatusOr<state::Commit> Applier::LastCommit() const {
  for (size_t count = batch_.size(); count > 0; --count) {
    const cdc::Transaction& written = batch_[count - 1];
    ASSIGN_OR_RETURN(const bool has_changes, HasChanges(written));
    if (has_changes) return state::Commit{.lsn = written.commit_lsn, .time = written.commit_time};
  }
  return state::Commit();
}

absl::Status Applier::CheckProgress(const pg::Result& moved, Lsn position) {
  ASSIGN_OR_RETURN(state::Skips skips, state::CheckMoved(moved, policy_.slot, position_));
  for (const auto& entry : skips) {
    const Lsn mark = entry.first;
    if (mark >= position) break;
    if (absl::c_none_of(batch_, [&](const auto& written) { return written.commit_lsn == mark; })) {
      LOG(WARNING) << "nothing was skipped at " << mark << ", as no transaction commits there";
    } else if (skips_.contains(mark) && skips_.at(mark) == entry.second) {
      LOG(WARNING) << "skipping "
                   << (entry.second == state::Skip::kAll ? "" : "the schema changes of ")
                   << "the transaction that commits at " << mark;
    } else {
      return Outdated(absl::StrFormat("the transaction at %s has just been marked to be skipped",
                                      mark.ToString()));
    }
  }
  skips_ = std::move(skips);
  return absl::OkStatus();
}

}  // namespace pgbarge::apply
