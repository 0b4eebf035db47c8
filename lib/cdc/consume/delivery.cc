#include "lib/cdc/consume/delivery.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "lib/base/status.h"
#include "lib/cdc/assemble/transaction_assembler.h"

namespace pgbarge::cdc {

void Delivery::Follow(const ConsumerPlan& plan) {
  plan_ = &plan;
  const ConsumerState& state = plan.record.state;
  ChangeRules rules = {.slot = options_.slot,
                       .capture_table = state.capture_table,
                       .leaves_out_outbox = plan.leaves_out_outbox(),
                       .has_schema_changes = options_.schema_changes};
  for (const auto& [oid, sync] : state.pending) {
    if (sync == Sync::kSnapshot) rules.held_back.insert(oid);
  }
  if (rules.has_schema_changes) {
    for (const auto& [oid, table] : state.tables) rules.published.insert({oid, table.sent_as});
  }
  rules_ = std::make_shared<ChangeRules>(std::move(rules));
}

absl::StatusOr<Transaction> Delivery::Prepare(const Transaction& transaction) {
  if (transaction.has_ddl) {
    RETURN_IF_ERROR(transaction.changes->ForEach([&](const Change& change) {
      if (!rules_->IsRecord(change)) return absl::OkStatus();
      ASSIGN_OR_RETURN(const capture::Record record, rules_->ParseRecord(change));
      hooks_.on_record(record, transaction.xid);
      return absl::OkStatus();
    }));
    Follow(*plan_);
  }
  Transaction shown = transaction;
  shown.changes = std::make_shared<ShownChanges>(transaction.changes, rules_);
  shown.has_ddl &= options_.schema_changes;
  Count(transaction);
  return shown;
}

void Delivery::Count(const Transaction& transaction) {
  counters_.transactions.fetch_add(1, std::memory_order_relaxed);
  const absl::Time time = transaction.xid != 0 ? transaction.commit_time : absl::Now();
  if (commits_.empty()) counters_.oldest_commit_micros = absl::ToUnixMicros(time);
  if (commits_.empty() || time > commits_.back().second + absl::Seconds(1))
    commits_.emplace_back(Lsn(), time);
  commits_.back().first = transaction.end_lsn;
}

absl::Status Delivery::WriteRows(const SyncPart& part) {
  Count(part.transaction);
  absl::Status status = sink_.Write(part.transaction);
  if (!status.ok() && part.has_failed_to_read() && sink_.AbandonRows().ok()) return status;
  return Track(status, part.transaction.end_lsn);
}

absl::Status Delivery::Write(const Transaction& transaction) {
  ASSIGN_OR_RETURN(const Transaction shown, Prepare(transaction));
  return Track(sink_.Write(shown), transaction.end_lsn);
}

absl::StatusOr<Lsn> Delivery::Flush(Lsn position) {
  const absl::StatusOr<Lsn> durable = sink_.Flush(position);
  RETURN_IF_ERROR(Track(durable.status(), position));
  RETURN_IF_ERROR(Track(CheckDurable(*durable, position)));
  durable_ = std::max(durable_, *durable);
  while (!commits_.empty() && commits_.front().first <= durable_) commits_.pop_front();
  counters_.oldest_commit_micros =
      commits_.empty() ? 0 : absl::ToUnixMicros(commits_.front().second);
  if (hooks_.after_flush) {
    RETURN_IF_ERROR(hooks_.after_flush());
  }
  return *durable;
}

absl::Status Delivery::WriteEarly(uint32_t xid, const Changes& part) {
  is_early_ = true;
  return Track(sink_.WriteEarly(xid, ShownChanges(part, rules_)));
}

absl::Status Delivery::FinishEarly(const Transaction& transaction, const Changes& rest) {
  ASSIGN_OR_RETURN(const Transaction shown, Prepare(transaction));
  is_early_ = false;
  return Track(sink_.FinishEarly(shown, ShownChanges(rest, rules_)), transaction.end_lsn);
}

absl::Status Delivery::AbandonEarly() {
  return std::exchange(is_early_, false) ? Track(sink_.AbandonEarly()) : absl::OkStatus();
}

absl::Status Delivery::Track(absl::Status outcome, Lsn reached) {
  has_failed_ |= !outcome.ok();
  if (outcome.ok()) position_ = std::max(position_, reached);
  return outcome;
}

}  // namespace pgbarge::cdc
