// The sink as Consume() sees it: a wrapper that leaves out what the caller's sink is not to get,
// turns capture's records into schema changes, and knows where to resume after a reconnect.
#ifndef PGBARGE_LIB_CDC_CONSUME_DELIVERY_H_
#define PGBARGE_LIB_CDC_CONSUME_DELIVERY_H_

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "lib/capture/record.h"
#include "lib/cdc/consume/shown_changes.h"
#include "lib/cdc/consume/start.h"
#include "lib/cdc/consume/table_sync.h"
#include "lib/cdc/sink.h"

namespace pgbarge::cdc {

class Delivery : public Sink {
 public:
  struct Hooks {
    std::function<void(const capture::Record&, uint32_t xid)> on_record;
    // Its error ends the session, but is not the sink's.
    std::function<absl::Status()> after_flush;
  };

  Delivery(Sink& sink, const ConsumeOptions& options, Counters& counters)
      : sink_(sink), options_(options), counters_(counters) {}

  // Sets both LSNs, for a sink that has all up to `position` durable, and no more.
  void StartAt(Lsn position) { position_ = durable_ = position; }
  // Takes from `plan`, which must outlive its use here, which tables to leave out. Call it before
  // each session.
  void Follow(const ConsumerPlan& plan);
  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }

  // The LSN up to which the sink has been given all transactions.
  Lsn position() const { return position_; }
  Lsn durable() const { return durable_; }
  bool has_failed() const { return has_failed_; }

  // Delivers a snapshot or a table sync, as it is. An error in reading it is not the sink's, if the
  // sink can go on.
  absl::Status WriteRows(const SyncPart& part);

  absl::Status Write(const Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;
  bool AcceptsEarly() const override { return sink_.AcceptsEarly(); }
  absl::Status WriteEarly(uint32_t xid, const Changes& part) override;
  absl::Status FinishEarly(const Transaction& transaction, const Changes& rest) override;
  // Does nothing unless a transaction is early.
  absl::Status AbandonEarly() override;

 private:
  absl::StatusOr<Transaction> Prepare(const Transaction& transaction);
  void Count(const Transaction& transaction);
  absl::Status Track(absl::Status outcome, Lsn reached = Lsn());

  Sink& sink_;
  const ConsumeOptions& options_;
  Counters& counters_;
  const ConsumerPlan* plan_ = nullptr;
  std::shared_ptr<const ChangeRules> rules_;
  Hooks hooks_;
  Lsn position_;
  Lsn durable_;
  // For each second of commits that are not durable: the end of the last, and the time of the
  // first.
  std::deque<std::pair<Lsn, absl::Time>> commits_;
  bool has_failed_ = false;
  bool is_early_ = false;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_CONSUME_DELIVERY_H_
