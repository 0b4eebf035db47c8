#include "lib/replicator/run/progress_tracker.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/source/slot_health.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kReportInterval = absl::Milliseconds(250);
constexpr absl::Duration kMeasureInterval = absl::Seconds(1);

void AddCopy(const tablesync::CopyProgress::Totals& totals, Progress& progress) {
  double whole = 0;
  double done = 0;
  for (const auto& [oid, copied] : totals.tables) {
    const TableProgress table = ToProgress(copied);
    if (table.state == TableProgress::State::kCopying) progress.copying.push_back(table);
    progress.tables_copied += static_cast<uint64_t>(copied.is_done);
    progress.copied_rows += table.rows;
    progress.copied_bytes += table.bytes;
    const auto size = static_cast<double>(copied.counts.size + 1);
    whole += size;
    done += size * table.fraction;
  }
  progress.tables = totals.tables.size();
  progress.copy_fraction = whole > 0 ? done / whole : 0;
  progress.steps = totals.steps;
  progress.steps_done = totals.steps_done;
}

}  // namespace

TableProgress ToProgress(const tablesync::CopyProgress::Table& table) {
  using State = TableProgress::State;
  const State unfinished = table.is_begun ? State::kCopying : State::kWaiting;
  return {.name = table.name,
          .state = table.is_done ? State::kCopied : unfinished,
          .rows = table.counts.rows,
          .bytes = table.counts.bytes,
          .fraction = table.is_done ? 1 : state::EstimateFraction(table.counts)};
}

ProgressTracker::ProgressTracker(const Options& options) : options_(options) {
  if (!options.on_progress) return;
  reporter_ = std::jthread([this](const std::stop_token& stop) {
    while (Sleep(kReportInterval, stop).ok()) Report();
    Report();
  });
  measurer_ = std::jthread([this](const std::stop_token& stop) {
    // Replication itself reports a source that cannot be reached.
    while (Sleep(kMeasureInterval, stop).ok()) MeasureLag(stop).IgnoreError();
  });
}

void ProgressTracker::SetPhase(Phase phase) {
  const MutexLock lock(mutex_);
  progress_.phase = phase;
  progress_.connected = true;
}

void ProgressTracker::CountReconnect() {
  const MutexLock lock(mutex_);
  progress_.connected = false;
  ++progress_.reconnects;
}

void ProgressTracker::SetApplied(Lsn position, absl::Time as_of, const apply::Stats& stats) {
  const MutexLock lock(mutex_);
  progress_.position = position;
  as_of_ = std::max(as_of_, as_of);
  progress_.transactions = stats.transactions;
  progress_.changes = stats.changes;
  progress_.conflicts = stats.conflicts;
  progress_.batches = stats.batches;
  progress_.fallbacks = stats.fallbacks;
  progress_.schema_changes = stats.schema_changes;
}

void ProgressTracker::Report() {
  MutexLock lock(mutex_);
  Progress progress = progress_;
  if (current_wal_ != Lsn() && progress.position != Lsn()) {
    progress.lag_bytes = source::BytesBetween(progress.position, current_wal_);
    // With the source out of reach, the target ages whether or not it is known to be behind.
    if (progress.lag_bytes > 0 || !progress.connected) {
      progress.lag = std::max(absl::Now() - as_of_, absl::ZeroDuration());
    }
  }
  lock.unlock();
  progress.spill_bytes = spilled_bytes_;
  copy_progress_.With(
      [&](const tablesync::CopyProgress::Totals& totals) { AddCopy(totals, progress); });
  options_.on_progress(progress);
}

absl::Status ProgressTracker::MeasureLag(const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, pg::Connection::Open(SourceOptions(options_, stop)));
  absl::Time next_warning = absl::InfinitePast();
  Lsn milestone;
  absl::Time milestone_time = absl::InfinitePast();
  while (true) {
    ASSIGN_OR_RETURN(const source::SlotLsns slot, source::ReadSlotLsns(source, options_.slot));
    {
      const MutexLock lock(mutex_);
      current_wal_ = slot.current_wal;
      progress_.safe_wal_bytes = slot.safe_wal_size;
      progress_.retained_wal_bytes = source::BytesBetween(slot.restart, slot.current_wal);
      // WAL without a commit has no timestamp. So the current WAL LSN is sampled with the time,
      // which gives the target's age once it has reached that LSN.
      if (progress_.position >= milestone) {
        as_of_ = std::max(as_of_, std::exchange(milestone_time, absl::Now()));
        milestone = current_wal_;
      }
      if (progress_.position >= current_wal_) as_of_ = milestone_time;
    }
    Findings findings;
    source::CheckSafeWalSize(options_.slot, slot, findings);
    if (!findings.Sorted().empty() && MonotonicNow() > next_warning) {
      next_warning = MonotonicNow() + absl::Minutes(1);
      WarningLog().Log(findings);
    }
    RETURN_IF_ERROR(Sleep(kMeasureInterval, stop));
  }
}

}  // namespace pgbarge::replicator
