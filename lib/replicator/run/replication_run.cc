#include "lib/replicator/run/replication_run.h"

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/stream.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/copy_checks.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/resume_checks.h"
#include "lib/replicator/preflight/warnings.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/run/apply_loop.h"
#include "lib/replicator/run/initial_copy.h"
#include "lib/replicator/setup/first_start.h"
#include "lib/replicator/setup/teardown.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::replicator {
namespace {

// How often in a row the same changes may come back damaged from the spill files.
constexpr int kMaxDamagedReads = 3;
// A stop request must not wait for a server that is gone, or for a lock.
constexpr absl::Duration kUndoTimeout = absl::Seconds(8);
constexpr absl::Duration kShutdownTimeout = absl::Seconds(1);

apply::OnConflict ForApply(OnConflict on_conflict) {
  if (on_conflict == OnConflict::kSkip) return apply::OnConflict::kSkip;
  return on_conflict == OnConflict::kOverwrite ? apply::OnConflict::kOverwrite
                                               : apply::OnConflict::kStop;
}

// One call of Replicate(): a series of sessions. Each starts from what the target has stored and
// checks both servers afresh, so that nothing uncertain outlives a failure.
class Run {
 public:
  Run(const Options& options, bool adds_tables, const std::stop_token& stop)
      : options_(options), adds_tables_(adds_tables), stop_(stop), progress_(options) {
    if (const Lsn* end = std::get_if<Lsn>(&options.end)) end_ = *end;
  }

  absl::StatusOr<Summary> UntilDone() {
    absl::Status status = Sessions();
    if (stage_ == Stage::kSettingUp) Undo();
    if (stage_ == Stage::kSetUp && !status.ok()) RecordStop(status);
    if (!status.ok() && !absl::IsCancelled(status)) return status;
    return Summary{.reached_end = status.ok(),
                   .position = position_,
                   .transactions = stats_.transactions,
                   .changes = stats_.changes,
                   .conflicts = stats_.conflicts};
  }

 private:
  enum class Stage { kChecking, kSettingUp, kSetUp };
  enum class Goal { kNewestSnapshot, kEnd };

  struct Admission {
    // From just before the survey.
    Lsn position;
    std::set<Oid> tables;

    Preflight preflight;
    AddedTables added;
  };

  absl::Status Sessions() {
    Backoff backoff(absl::Milliseconds(100), absl::Seconds(10));
    int damaged_reads = 0;
    while (true) {
      const Lsn before = position_;
      absl::Status status = Session();
      if (position_ > before) {
        backoff.Reset();
        damaged_reads = 0;
      }
      // The source raises "undefined function" for a value that has no binary form.
      if (binary_ && stage_ == Stage::kSetUp &&
          (apply::IsNeedsText(status) ||
           pg::SqlState(status) == pg::sqlstate::kUndefinedFunction)) {
        SwitchToText(status.message());
        continue;
      }
      // Until both ends have passed the checks, an outage cannot be told from a wrong address.
      const bool may_pass = (absl::IsUnavailable(status) && stage_ != Stage::kChecking) ||
                            pg::LostLockWait(status) ||
                            (absl::IsDataLoss(status) && ++damaged_reads < kMaxDamagedReads);
      if (!may_pass) return status;
      const absl::Duration delay = backoff.Next();
      if (IsOutdated(status)) {
        LOG(INFO) << "checking both ends again: " << status.message();
      } else {
        progress_.CountReconnect();
        LOG(WARNING) << "reconnecting in " << delay << ": " << status.message();
      }
      RETURN_IF_ERROR(Sleep(delay, stop_));
    }
  }

  absl::Status Session() {
    ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options_, stop_));
    RETURN_IF_ERROR(TakeOver(servers, options_.slot, holder_));
    Admission admission;
    RETURN_IF_ERROR(Admit(servers, admission));
    Preflight& preflight = admission.preflight;
    if (binary_ && preflight.needs_text) SwitchToText(*preflight.needs_text);
    RETURN_IF_ERROR(Establish(servers, admission));

    PauseLock pause_lock(*servers.target, options_.slot);
    PublicationMonitor watch(*servers.source, preflight, admission.tables, warnings_);
    const auto follow = [&](Goal goal) {
      return Follow(servers, admission, pause_lock, watch, goal);
    };
    RETURN_IF_ERROR(FinishCopy(options_, servers, preflight, progress_,
                               [&] { return follow(Goal::kNewestSnapshot); }));
    // Before the releases of May 2025, a transaction that is open while a table is published leaves
    // pgoutput believing that the table is not. Each such transaction commits before the table's
    // snapshot, so a walsender that starts there sees none.
    ASSIGN_OR_RETURN(const state::Tables tables, state::ListTables(*servers.target, options_.slot));
    if (absl::c_any_of(tables,
                       [&](const auto& entry) { return entry.second.snapshot > position_; })) {
      RETURN_IF_ERROR(follow(Goal::kNewestSnapshot));
    }
    RETURN_IF_ERROR(follow(Goal::kEnd));
    state::RecordStop(*servers.target, options_.slot, "reached its end position").IgnoreError();
    return absl::OkStatus();
  }

  // Refuses unless the survey has no blockers, and nobody reads the slot.
  absl::Status Admit(Servers& servers, Admission& admission) {
    ASSIGN_OR_RETURN(admission.position, source::CurrentWalLsn(*servers.source));
    ASSIGN_OR_RETURN(admission.tables, ListTableOids(*servers.source));
    Findings findings;
    Preflight& preflight = admission.preflight;
    ASSIGN_OR_RETURN(preflight, RunPreflight(options_, servers, findings));
    if (stage_ == Stage::kSetUp && preflight.replication.finished) {
      return absl::CancelledError("a cutover has finished this replication");
    }
    if (stage_ == Stage::kSetUp && !preflight.replication.is_set_up() &&
        !preflight.is_state_unreadable) {
      return Refusal(
          absl::StrFormat(
              "the target no longer knows slot \"%s\": it was restored or replaced, or the "
              "replication was dropped",
              options_.slot),
          source::kStartOver);
    }
    if (!adds_tables_ && preflight.replication.is_set_up()) LeaveOutNewTables(preflight);
    ASSIGN_OR_RETURN(admission.added, PlanAddedTables(options_, servers, preflight, findings));
    if (adds_tables_) {
      RETURN_IF_ERROR(CheckNoJobsOnTarget(servers, preflight, findings));
      if (stage_ == Stage::kChecking) {
        RETURN_IF_ERROR(AddWarnings(servers, preflight.replication, findings));
      }
      warnings_.Log(findings);
    }
    RETURN_IF_ERROR(findings.Verdict());
    ASSIGN_OR_RETURN(const auto slot, source::WaitForSlot(*servers.source, options_.slot,
                                                          preflight.replication.is_set_up()));
    if (slot.has_value() != preflight.slot.has_value()) {
      return absl::UnavailableError(
          absl::StrFormat("slot \"%s\" has just been created or dropped", options_.slot));
    }
    preflight.slot = slot;
    return absl::OkStatus();
  }

  absl::Status Establish(Servers& servers, Admission& admission) {
    Preflight& preflight = admission.preflight;
    const bool resumes = preflight.replication.is_set_up();
    stage_ = resumes ? Stage::kSetUp : Stage::kSettingUp;
    RETURN_IF_ERROR(resumes ? PrepareToResume(servers, preflight)
                            : SetUp(servers, admission.added, preflight));
    stage_ = Stage::kSetUp;
    position_ = preflight.progress->position;
    progress_.SetApplied(position_, preflight.progress->as_of, stats_);
    if (!std::holds_alternative<Never>(options_.end)) {
      // Asked for a given end too, as that makes a quiet source flush its WAL up to here.
      ASSIGN_OR_RETURN(const Lsn now, source::CurrentWalLsn(*servers.source));
      if (!end_) end_ = now;
    }
    if (!resumes) return absl::OkStatus();
    if (preflight.replication.source_started != servers.identity->server_started) {
      ASSIGN_OR_RETURN(const cdc::StreamOptions stream,
                       StreamOptions(options_, servers, preflight.replication));
      RETURN_IF_ERROR(CheckSameHistory(InFormat(stream), preflight.slot->confirmed,
                                       *preflight.progress, stop_));
      RETURN_IF_ERROR(
          source::WaitForSlot(*servers.source, options_.slot, /*is_ours=*/true).status());
    }
    return Resume(servers, admission.added, preflight);
  }

  absl::Status Follow(Servers& servers, const Admission& admission, PauseLock& pause_lock,
                      PublicationMonitor& watch, Goal goal) {
    pg::Connection& target = *servers.target;
    RETURN_IF_ERROR(
        source::WaitForSlot(*servers.source, options_.slot, /*is_ours=*/false).status());
    ASSIGN_OR_RETURN(cdc::StreamOptions stream,
                     StreamOptions(options_, servers, admission.preflight.replication));
    const std::string usual_encoding = target.Setting("client_encoding");
    RETURN_IF_ERROR(UseEncoding(servers, stream.encoding));
    if (const std::string sql = ExpressionSettingsSql(servers); !sql.empty()) {
      RETURN_IF_ERROR(target.Run(sql));
    }
    ASSIGN_OR_RETURN(state::Skips skips, state::ReadSkips(target, options_.slot));
    ASSIGN_OR_RETURN(state::Tables tables, state::ListTables(target, options_.slot));
    for (const source::PublishedTable& table : admission.preflight.tables)
      tables.try_emplace(table.oid);
    const apply::SyncFilter filter(tables, admission.position, admission.preflight.job_tables);
    if (end_) end_ = std::max(*end_, filter.newest_snapshot());
    stream.start = position_;
    stream.end = goal == Goal::kEnd ? end_ : filter.newest_snapshot();
    stream.idle_flush_interval = ApplyLoop::kIdleFlushInterval;
    stream.spilled_bytes = &progress_.spilled_bytes();
    LOG(INFO) << (goal == Goal::kEnd ? "replicating" : "catching up") << " slot \"" << options_.slot
              << "\" from " << position_
              << (stream.end > position_ ? " up to " + stream.end->ToString() : "");

    apply::Applier applier(
        *servers.source, target,
        {.policy = {options_.slot, ForApply(options_.on_conflict), options_.row_by_row},
         .position = position_,
         .skips = std::move(skips),
         .binary = binary_,
         .memory_limit = options_.memory_limit},
        filter, stats_);
    RETURN_IF_ERROR(pause_lock.Poll());
    progress_.SetPhase(Phase::kReplicating);
    ApplyLoop apply_loop({applier, stats_, pause_lock, watch, progress_, stop_}, stream.end);
    absl::Status status = cdc::Stream(InFormat(stream), apply_loop, stop_);
    position_ = applier.position();
    progress_.spilled_bytes() = 0;
    progress_.SetApplied(position_, absl::InfinitePast(), stats_);
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(watch.Look());
    return UseEncoding(servers, usual_encoding);
  }

  cdc::StreamOptions InFormat(cdc::StreamOptions stream) const {
    stream.binary = binary_;
    return stream;
  }

  void SwitchToText(absl::string_view reason) {
    LOG(INFO) << "reading values as text: " << reason;
    binary_ = false;
  }

  void RecordStop(const absl::Status& status) {
    LOG_IF(INFO, absl::IsCancelled(status) && !stop_.stop_requested()) << status.message();
    const Timeout timeout(kShutdownTimeout);
    absl::StatusOr<pg::Connection> target = ConnectToTarget(options_, timeout.token());
    if (!target.ok()) return;
    state::RecordStop(*target, options_.slot, status.message()).IgnoreError();
  }

  void Undo() {
    const absl::Status undone = UndoSetUp(options_, holder_, Timeout(kUndoTimeout).token());
    LOG_IF(WARNING, !undone.ok()) << "slot \"" << options_.slot
                                  << "\" and its publication may be left on the source: "
                                  << (absl::IsCancelled(undone) ? "removing them took too long"
                                                                : FirstLine(undone))
                                  << "\nHINT: Run again to use them, or run pgbarge drop.";
  }

  const Options& options_;
  bool adds_tables_;
  const std::stop_token& stop_;
  ProgressTracker progress_;
  std::optional<Lsn> end_;
  Stage stage_ = Stage::kChecking;
  pg::SessionId holder_;
  WarningLog warnings_;
  bool binary_ = true;
  Lsn position_;
  apply::Stats stats_;
};

}  // namespace

absl::StatusOr<Summary> Replicate(const Options& options, const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  return Run(options, /*adds_tables=*/true, stop).UntilDone();
}

absl::Status Drain(Options options, Lsn position, const std::stop_token& stop) {
  options.end = position;
  RETURN_IF_ERROR(Run(options, /*adds_tables=*/false, stop).UntilDone().status());
  return CheckStop(stop);
}

}  // namespace pgbarge::replicator
