// Reads a replication's slot into the target, within one session.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_FOLLOWER_H_
#define PGBARGE_LIB_REPLICATOR_RUN_FOLLOWER_H_

#include <memory>
#include <optional>
#include <set>

#include "lib/apply/stats.h"
#include "lib/cdc/prefetch.h"
#include "lib/replicator/preflight/start_plan.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/lasting_errors.h"
#include "lib/replicator/run/progress_tracker.h"
#include "lib/source/publication_monitor.h"

namespace pgbarge::replicator {

// What one call of Replicate() keeps from session to session.
struct RunState {
  explicit RunState(const Options& options) : progress(options) {}

  ProgressTracker progress;
  Lsn position;
  apply::Stats stats;
  LastingErrors errors;
  std::set<Oid> have_new_walsender;  // As in TableSync::Parts.
};

// What one session has found before it reads the slot.
struct SessionStart {
  // The source's WAL LSN and tables from just before the preflight, which has seen at least these.
  Lsn lsn;
  source::TableNames tables;

  Preflight preflight;
  std::shared_ptr<const source::TableSurvey> survey;  // In the encoding of values.
  bool binary = true;
  bool adds_tables = true;
};

class Follower {
 public:
  // `prefetch`, if there is one, may serve the first stream.
  Follower(const Options& options, Servers& servers, const SessionStart& start, RunState& run,
           std::unique_ptr<cdc::Prefetch> prefetch);

  // Applies the slot's changes up to `end`. It copies and compares no table. `is_catching_up` is
  // for the log, and says that more is to follow.
  absl::Status Until(Lsn end, bool is_catching_up);

  // Applies changes while it adds, copies and compares tables: until an error or, with
  // `ends_when_synced`, until no table is waiting.
  absl::Status WithTableSync(bool ends_when_synced);

  // Whether the last stream has left tables for WithTableSync().
  bool has_tables_waiting() const { return has_tables_waiting_; }

 private:
  absl::Status Stream(std::optional<Lsn> end, bool ends_when_synced, bool is_catching_up);

  const Options& options_;
  Servers& servers_;
  const SessionStart& start_;
  RunState& run_;
  PauseLock pause_lock_;
  std::unique_ptr<cdc::Prefetch> prefetch_;
  bool has_streamed_ = false;
  bool has_tables_waiting_ = false;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_FOLLOWER_H_
