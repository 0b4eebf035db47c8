// The work of the apply thread between two batches.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_APPLY_LOOP_H_
#define PGBARGE_LIB_REPLICATOR_RUN_APPLY_LOOP_H_

#include <optional>

#include "absl/time/time.h"
#include "lib/apply/applier.h"
#include "lib/cdc/sink.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/progress_tracker.h"
#include "lib/replicator/run/table_watch.h"
#include "lib/source/publication_monitor.h"

namespace pgbarge::replicator {

// Returns the error with which a replication's session ends at what the publication monitor has
// found, or OK. After Outdated(), the next session's preflight judges the change.
absl::Status EndSessionAt(const absl::StatusOr<source::PublicationChange>& change);

// A Sink that forwards transactions to the Applier. Between batches it pauses if `verify` or
// `cutover` asks, acts on what the publication monitor has found, tends the table sync, and reports
// progress.
class ApplyLoop : public cdc::Sink {
 public:
  // How often the stream must call Flush() while idle, so that a pause request is answered quickly.
  static constexpr absl::Duration kIdleFlushInterval = absl::Milliseconds(150);

  struct Parts {
    apply::Applier& applier;
    const apply::Stats& stats;
    PauseLock& pause_lock;
    source::PublicationMonitor& monitor;
    TableWatch& watch;
    TableSync& sync;
    ProgressTracker& progress;
    std::stop_token stop;
  };

  struct Goal {
    // A stream with an end adds, copies and compares no tables.
    std::optional<Lsn> end;
    bool ends_when_synced = false;  // The stream ends once no table is waiting for any of that.
    // Without capture, the session ends when new tables are found, and at this time for those that
    // were postponed, so that the next one adds them.
    std::optional<absl::Time> retry_tables;
  };

  ApplyLoop(Parts parts, Goal goal);

  // Whether the stream has ended, with an error that means nothing, as `ends_when_synced` asks.
  bool is_synced() const { return is_synced_; }

  absl::Status Write(const cdc::Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;
  bool AcceptsEarly() const override;
  absl::Status WriteEarly(uint32_t xid, const cdc::Changes& part) override;
  absl::Status FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) override;
  absl::Status AbandonEarly() override;

 private:
  absl::Status WaitUntilAllowed(const cdc::Transaction& transaction);
  absl::Status PollPauseLock();
  absl::Status TendTables(Lsn position);
  absl::Status Commit(Lsn position);

  Parts parts_;
  Goal goal_;
  std::optional<absl::Time> unflushed_;  // The commit time of the last transaction since a flush.
  bool is_early_ = false;
  bool is_synced_ = false;
  absl::Time next_idle_commit_ = absl::InfinitePast();
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_APPLY_LOOP_H_
