#ifndef PGBARGE_LIB_REPLICATOR_RUN_APPLY_LOOP_H_
#define PGBARGE_LIB_REPLICATOR_RUN_APPLY_LOOP_H_

#include <optional>

#include "absl/time/time.h"
#include "lib/apply/applier.h"
#include "lib/cdc/sink.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/progress_tracker.h"
#include "lib/replicator/run/publication_monitor.h"

namespace pgbarge::replicator {

// Passes all on to an Applier, and between its batches obeys a Hold, has the source watched, and
// tells the monitor.
class ApplyLoop : public cdc::Sink {
 public:
  // How often the stream must flush it while idle, so that a Hold is answered quickly.
  static constexpr absl::Duration kIdleFlushInterval = absl::Milliseconds(150);

  struct Parts {
    apply::Applier& applier;
    const apply::Stats& stats;
    PauseLock& pause_lock;
    PublicationMonitor& watch;
    ProgressTracker& progress;
    std::stop_token stop;
  };

  // A stream with an `end` does not stop for new tables.
  ApplyLoop(Parts parts, std::optional<Lsn> end);

  absl::Status Write(const cdc::Transaction& transaction) override;
  absl::StatusOr<Lsn> Flush(Lsn position) override;
  bool AcceptsEarly() const override;
  absl::Status WriteEarly(uint32_t xid, const cdc::Changes& part) override;
  absl::Status FinishEarly(const cdc::Transaction& transaction, const cdc::Changes& rest) override;
  absl::Status AbandonEarly() override;

 private:
  absl::Status WaitUntilAllowed(const cdc::Transaction& transaction);
  absl::Status PollPauseLock();
  absl::Status Commit(Lsn position);

  Parts parts_;
  std::optional<Lsn> end_;
  std::optional<absl::Time> unflushed_;  // The commit time of the last transaction since a flush.
  bool is_early_ = false;
  absl::Time next_idle_commit_ = absl::InfinitePast();
  absl::Time next_look_;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_APPLY_LOOP_H_
