// A wrapper with which Consume() knows where to resume after a reconnect.
#ifndef PGBARGE_LIB_CDC_TRACKED_SINK_H_
#define PGBARGE_LIB_CDC_TRACKED_SINK_H_

#include <algorithm>
#include <functional>
#include <utility>

#include "lib/base/status.h"
#include "lib/cdc/assemble/transaction_assembler.h"
#include "lib/cdc/sink.h"

namespace pgbarge::cdc {

// Forwards calls to a sink, and records the LSNs that it has been given and has made durable.
class TrackedSink : public Sink {
 public:
  explicit TrackedSink(Sink& sink) : sink_(sink) {}

  // Sets both LSNs, for a sink that has all up to `position` durable, and no more.
  void StartAt(Lsn position) { position_ = durable_ = position; }
  // `check` runs after each flush. Its error ends the session, but is not the sink's.
  void set_after_flush(std::function<absl::Status()> check) { after_flush_ = std::move(check); }

  // The LSN up to which the sink has been given all transactions.
  Lsn position() const { return position_; }
  Lsn durable() const { return durable_; }
  bool has_failed() const { return has_failed_; }

  absl::Status Write(const Transaction& transaction) override {
    return Record(sink_.Write(transaction), transaction.end_lsn);
  }

  absl::StatusOr<Lsn> Flush(Lsn position) override {
    const absl::StatusOr<Lsn> durable = sink_.Flush(position);
    RETURN_IF_ERROR(Record(durable.status(), position));
    RETURN_IF_ERROR(Record(CheckDurable(*durable, position)));
    durable_ = std::max(durable_, *durable);
    if (after_flush_) {
      RETURN_IF_ERROR(after_flush_());
    }
    return *durable;
  }

  bool AcceptsEarly() const override { return sink_.AcceptsEarly(); }

  absl::Status WriteEarly(uint32_t xid, const Changes& part) override {
    is_early_ = true;
    return Record(sink_.WriteEarly(xid, part));
  }

  absl::Status FinishEarly(const Transaction& transaction, const Changes& rest) override {
    is_early_ = false;
    return Record(sink_.FinishEarly(transaction, rest), transaction.end_lsn);
  }

  // Does nothing unless a transaction is early.
  absl::Status AbandonEarly() override {
    return std::exchange(is_early_, false) ? Record(sink_.AbandonEarly()) : absl::OkStatus();
  }

 private:
  absl::Status Record(absl::Status outcome, Lsn reached = Lsn()) {
    has_failed_ |= !outcome.ok();
    if (outcome.ok()) position_ = std::max(position_, reached);
    return outcome;
  }

  Sink& sink_;
  std::function<absl::Status()> after_flush_;
  Lsn position_;
  Lsn durable_;
  bool has_failed_ = false;
  bool is_early_ = false;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_TRACKED_SINK_H_
