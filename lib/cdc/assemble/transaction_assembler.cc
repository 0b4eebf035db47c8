#include "lib/cdc/assemble/transaction_assembler.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/assemble/spooled_changes.h"

namespace pgbarge::cdc {
namespace {

// How often a sink is flushed under load.
constexpr absl::Duration kFlushInterval = absl::Seconds(1);

// The minimum size for early delivery (see sink.h). A smaller transaction is written quickly enough
// once its commit has arrived.
constexpr uint64_t kSmallestEarlyTransaction = kMiB;
constexpr absl::Duration kEarlyCheckInterval = absl::Milliseconds(100);

constexpr size_t kXidsPerQuery = 10'000;

Transaction MakeTransaction(const Event& event, std::shared_ptr<const Changes> changes) {
  return {.xid = event.xid,
          .commit_lsn = event.commit.commit_lsn,
          .end_lsn = event.commit.end_lsn,
          .commit_time = event.commit.commit_time,
          .changes = std::move(changes),
          .has_ddl = event.has_schema_records};
}

}  // namespace

absl::Status CheckDurable(Lsn durable, Lsn given) {
  if (durable <= given) return absl::OkStatus();
  return absl::InternalError(
      absl::StrFormat("the sink reports %s as durable, but was given only up to %s",
                      durable.ToString(), given.ToString()));
}

TransactionAssembler::TransactionAssembler(ReceiveQueue& queue,
                                           std::shared_ptr<const TableRegistry> tables, Sink& sink,
                                           XidStatusQuery query_statuses,
                                           absl::Duration idle_flush_interval,
                                           bool checks_spill_files)
    : queue_(queue),
      tables_(std::move(tables)),
      sink_(sink),
      query_statuses_(std::move(query_statuses)),
      idle_flush_interval_(idle_flush_interval),
      checks_spill_files_(checks_spill_files),
      position_(queue.delivered()),
      last_flush_(MonotonicNow()) {}

absl::Status TransactionAssembler::Run(const std::stop_token& stop) {
  while (true) {
    MessageBatch batch = queue_.Take(absl::Milliseconds(50));
    RETURN_IF_ERROR(CheckStop(stop));
    unclaimed_.Append(std::exchange(batch.changes, {}));
    RETURN_IF_ERROR(batch.events.ForEach([&](absl::string_view record) {
      Event event;
      std::memcpy(&event, record.data(), sizeof(event));
      RETURN_IF_ERROR(CheckStop(stop));
      RETURN_IF_ERROR(Handle(event));
      return FlushIfDue(/*quiet=*/false);
    }));
    position_ = std::max(position_, batch.position);
    queue_.set_delivered(position_);

    if (batch.end) {
      RETURN_IF_ERROR(AbandonEarly());
      RETURN_IF_ERROR(Flush());
      return *batch.end;
    }
    RETURN_IF_ERROR(FlushIfDue(batch.quiet && !queue_.HasEvents()));
    if (!early_xid_ && !batch.in_sql_range && sink_.AcceptsEarly()) {
      RETURN_IF_ERROR(ChooseEarly());
    }
    RETURN_IF_ERROR(OfferEarly());
  }
}

absl::Status TransactionAssembler::Handle(const Event& event) {
  spool::Range changes = unclaimed_.TakeFront(event.change_bytes);
  switch (event.kind) {
    case Event::Kind::kTransaction:
      RETURN_IF_ERROR(CheckReadable(changes));
      RecordWritten(event.commit.end_lsn);
      return sink_.Write(
          MakeTransaction(event, std::make_shared<SpooledChanges>(std::move(changes), tables_)));
    case Event::Kind::kStreamChanges: {
      OpenTransaction& transaction = open_[event.xid];
      transaction.fresh.Append(changes);
      if (event.subxid != event.xid) transaction.unchecked.Insert(event.subxid);
      transaction.has_schema_records |= event.has_schema_records;
      open_grew_ = true;
      break;
    }
    case Event::Kind::kStreamCommit:
      return CommitStreamed(event);
    case Event::Kind::kStreamAbort:
      if (event.subxid != event.xid) {
        open_[event.xid].rolled_back->Insert(event.subxid);
        break;
      }
      open_.erase(event.xid);
      if (early_xid_ == event.xid) return AbandonEarly();
      break;
    case Event::Kind::kRestart:
      open_.clear();
      return AbandonEarly();
  }
  return absl::OkStatus();
}

absl::Status TransactionAssembler::CheckReadable(const spool::Range& changes) const {
  if (!checks_spill_files_) return absl::OkStatus();
  return changes.ForEach([](absl::string_view /*record*/) { return absl::OkStatus(); });
}

absl::Status TransactionAssembler::CommitStreamed(const Event& event) {
  OpenTransaction open = std::move(open_[event.xid]);
  open_.erase(event.xid);
  RETURN_IF_ERROR(CheckSubtransactions(open));
  open.offered.Append(open.fresh);
  RETURN_IF_ERROR(CheckReadable(open.offered));
  Transaction transaction = MakeTransaction(
      event, std::make_shared<SpooledChanges>(std::move(open.offered), tables_, open.rolled_back));
  transaction.has_ddl = open.has_schema_records;
  RecordWritten(event.commit.end_lsn);
  if (early_xid_ != event.xid) return sink_.Write(transaction);
  early_xid_.reset();
  return sink_.FinishEarly(transaction,
                           SpooledChanges(std::move(open.fresh), tables_, open.rolled_back));
}

// Asks the source which subtransactions of `transaction` were rolled back. Stream Abort messages
// are not enough: the server sends none for a subtransaction that it spilled to its own disk before
// streaming it, so only the commit log knows. Call this only once the transaction has committed:
// "in progress" then means that the subtransaction is about to show as committed.
absl::Status TransactionAssembler::CheckSubtransactions(OpenTransaction& transaction) {
  while (!transaction.unchecked.empty()) {
    const std::vector<uint32_t> subxids = transaction.unchecked.Extract(kXidsPerQuery);
    ASSIGN_OR_RETURN(const std::vector<XidStatus> statuses, query_statuses_(subxids));
    for (size_t i = 0; i < subxids.size(); ++i) {
      if (statuses[i] == XidStatus::kAborted) transaction.rolled_back->Insert(subxids[i]);
    }
  }
  return absl::OkStatus();
}

absl::Status TransactionAssembler::ChooseEarly() {
  if (!open_grew_ || MonotonicNow() < next_early_check_) return absl::OkStatus();
  open_grew_ = false;
  std::vector<uint32_t> candidates;
  for (const auto& [xid, transaction] : open_) {
    if (transaction.fresh.size() >= kSmallestEarlyTransaction) candidates.push_back(xid);
  }
  if (candidates.empty()) return absl::OkStatus();

  ASSIGN_OR_RETURN(const std::vector<XidStatus> statuses, query_statuses_(candidates));
  next_early_check_ = MonotonicNow() + kEarlyCheckInterval;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (statuses[i] == XidStatus::kCommitted &&
        (!early_xid_ || open_[candidates[i]].fresh.size() > open_[*early_xid_].fresh.size())) {
      early_xid_ = candidates[i];
    }
  }
  return absl::OkStatus();
}

// Gives the sink the newly arrived changes of the early transaction. A change can read or replace
// another transaction's row only if that transaction's commit arrived before the change. All such
// transactions have been written by now, so every change that has arrived can be offered.
absl::Status TransactionAssembler::OfferEarly() {
  if (!early_xid_) return absl::OkStatus();
  OpenTransaction& transaction = open_[*early_xid_];
  if (transaction.fresh.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckSubtransactions(transaction));
  RETURN_IF_ERROR(CheckReadable(transaction.fresh));
  transaction.offered.Append(transaction.fresh);
  return sink_.WriteEarly(*early_xid_, SpooledChanges(std::exchange(transaction.fresh, {}), tables_,
                                                      transaction.rolled_back));
}

absl::Status TransactionAssembler::AbandonEarly() {
  if (!std::exchange(early_xid_, std::nullopt)) return absl::OkStatus();
  return sink_.AbandonEarly();
}

void TransactionAssembler::RecordWritten(Lsn end_lsn) {
  position_ = std::max(position_, end_lsn);
  queue_.set_delivered(position_);
  has_unflushed_ = true;
}

absl::Status TransactionAssembler::FlushIfDue(bool quiet) {
  const bool overdue =
      MonotonicNow() > last_flush_ + (has_unflushed_ ? kFlushInterval : idle_flush_interval_);
  return (quiet && has_unflushed_) || overdue ? Flush() : absl::OkStatus();
}

absl::Status TransactionAssembler::Flush() {
  ASSIGN_OR_RETURN(const Lsn durable, sink_.Flush(position_));
  RETURN_IF_ERROR(CheckDurable(durable, position_));
  queue_.set_durable(std::max(queue_.durable(), durable));
  has_unflushed_ = false;
  last_flush_ = MonotonicNow();
  return absl::OkStatus();
}

}  // namespace pgbarge::cdc
