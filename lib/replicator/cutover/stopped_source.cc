#include "lib/replicator/cutover/stopped_source.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/replicator/cutover/fence.h"
#include "lib/replicator/cutover/reverse.h"
#include "lib/replicator/cutover/source_sessions.h"
#include "lib/replicator/cutover/standby.h"
#include "lib/replicator/cutover/steps.h"
#include "lib/replicator/drift/schema_changes.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/compare_at_lsn.h"
#include "lib/replicator/run/replication_run.h"
#include "lib/tablesync/ddl_runner.h"

namespace pgbarge::replicator {
namespace {

// The source must receive no write for this long after the cutover starts.
constexpr absl::Duration kQuietTime = absl::Milliseconds(1100);
// The source must also receive no write for this long after its last commit, while a session is
// connected that may have made that commit.
constexpr absl::Duration kQuietTimeOfSessions = absl::Seconds(5);

class Cutover : CutoverSteps {
 public:
  Cutover(const Options& options, const CutoverOptions& cutover, Servers& servers)
      : CutoverSteps(options, cutover, servers) {}

  absl::StatusOr<CutoverReport> Run() {
    quiet_until_ = MonotonicNow() + kQuietTime;
    ASSIGN_OR_RETURN(start_, source::CurrentWalLsn(source_));
    RETURN_IF_ERROR(ReadStatus());
    if (MayAwaitRecords()) {
      RETURN_IF_ERROR(CatchUp());
      if (!findings_.HasBlocker()) {
        RETURN_IF_ERROR(ReadStatus());
      }
    }
    std::vector<absl::Status (Cutover::*)()> steps = {
        &Cutover::CheckFirst,         &Cutover::CatchUp,        &Cutover::Prepare,
        &Cutover::WaitForQuietSource, &Cutover::LockOutWriters, &Cutover::CatchUp,
        &Cutover::CheckAgain,         &Cutover::Send,           &Cutover::Finish};
    if (preflight_.facts.start == Start::kFinished && cutover_.reverse) {
      findings_ = {};
      steps = {&Cutover::LockOutWriters, &Cutover::CheckFinished, &Cutover::Finish};
    }
    for (const auto step : steps) {
      // A warning that blocks a cutover stops it only after the first step, so that all such
      // warnings are listed at once.
      if (step == steps.front() ? findings_.HasBlocker() : IsBlocked()) break;
      RETURN_IF_ERROR((this->*step)());
    }
    report_.findings = FindingsUnderCutoverRules().Sorted();
    return report_;
  }

 private:
  // Brings the target up to now, and blocks if the source has changed since the start.
  absl::Status CatchUp() {
    // Sessions are listed before the LSN is read, so a transaction that ends in between is seen
    // either as open or as committed.
    ASSIGN_OR_RETURN(writers_, ListWriters(source_, fence_ ? fence_->session().pid : 0));
    if (writers_.has_open_write) return StillWritten("a transaction that has written is open");
    const Timeout timeout(cutover_.timeout, source_.stop());
    absl::Status status = WaitForCurrentLsn(timeout.token());
    if (absl::IsCancelled(status) && !source_.stop().stop_requested()) return BlockAsBehind(start_);
    RETURN_IF_ERROR(status);
    report_.position = progress_.position;
    if (progress_.last_commit && progress_.last_commit->lsn >= start_) {
      return StillWritten("it has committed changes since the cutover began");
    }
    return absl::OkStatus();
  }

  absl::Status WaitForCurrentLsn(const std::stop_token& give_up) {
    // While a running replicate is paused, it also stores its LSN more often.
    if (!pause_) {
      ASSIGN_OR_RETURN(pause_,
                       PauseRequest::Take(TargetOptions(options_, {}), options_.slot, give_up));
    }
    ASSIGN_OR_RETURN(const Lsn now, source::CurrentWalLsn(source_));
    RETURN_IF_ERROR(pause_->Allow(now));
    while (true) {
      ASSIGN_OR_RETURN(const auto progress, state::FindProgress(target_, options_.slot));
      if (!progress) return absl::UnavailableError("the replication has just been dropped");
      progress_ = *progress;
      if (progress_.position >= now) return absl::OkStatus();
      ASSIGN_OR_RETURN(const bool runs, IsRunning(target_, preflight_.plan.replication));
      if (absl::Status drained = runs ? absl::OkStatus() : Drain(options_, now, give_up);
          !absl::IsUnavailable(drained)) {
        RETURN_IF_ERROR(drained);
      }
      RETURN_IF_ERROR(Sleep(absl::Milliseconds(10), give_up));
    }
  }

  absl::Status StillWritten(absl::string_view evidence) {
    findings_.Block("source_still_written", "source", writers_.Refuse(evidence));
    return absl::OkStatus();
  }

  // Checks a replication that an earlier cutover --reverse has finished. Its slot is gone, so only
  // the rows can tell whether the source has been written since.
  absl::Status CheckFinished() {
    RETURN_IF_ERROR(CheckNotReplicated());
    ASSIGN_OR_RETURN(const auto changes,
                     FindSchemaChanges(servers_, preflight_, {}, Depth::kAllObjects));
    ReportSchemaChanges(changes, findings_);
    ASSIGN_OR_RETURN(const bool is_reversed, IsReversed(options_, servers_));
    if (is_reversed) {
      RETURN_IF_ERROR(CheckStillReversed(options_, servers_, findings_));
    }
    ASSIGN_OR_RETURN(const auto tables, ListTablesToCompare(source_, preflight_.plan.replication));
    return Compare(
        tables, is_reversed
                    ? "One end was written after an earlier cutover --reverse had ended this "
                      "direction. If the application runs on the target, that is as it should be. "
                      "After a rollback, drop both directions, and start again with an empty "
                      "target."
                    : "One end was written after an interrupted cutover --reverse had ended "
                      "replication. pgbarge verify names the rows to fix by hand.");
  }

  absl::Status Prepare() {
    RETURN_IF_ERROR(CompareAlteredTables(/*as_of_one_lsn=*/false));
    if (IsBlocked()) return absl::OkStatus();
    RETURN_IF_ERROR(CarryRolesAndSettings());
    return Refresh();
  }

  absl::Status Send() { return SendUnpublished(Sending::kSend); }

  // Makes sure that the application has stopped, so that the fence cuts off none that is at work.
  absl::Status WaitForQuietSource() {
    ASSIGN_OR_RETURN(writers_, ListWriters(source_));
    absl::Duration wait = quiet_until_ - MonotonicNow();
    if (progress_.last_commit && writers_.oldest < progress_.last_commit->time) {
      wait = std::max(wait, progress_.last_commit->time + kQuietTimeOfSessions - writers_.now);
    }
    RETURN_IF_ERROR(Sleep(std::min(wait, kQuietTimeOfSessions), source_.stop()));
    ASSIGN_OR_RETURN(const auto values, sequences_.ReadSource(source_));
    const std::vector<std::string> moved = sequences_.Moved(values_, values);
    if (!moved.empty()) return StillWritten("it has advanced sequence " + ListSome(moved));
    return CatchUp();
  }

  // Locks the replicated tables on the source, so that no write to them can commit from here on.
  absl::Status LockOutWriters() {
    ASSIGN_OR_RETURN(writers_, ListWriters(source_));
    if (writers_.has_open_write) return StillWritten("a transaction that has written is open");
    if (preflight_.facts.start == Start::kFinished) {
      ASSIGN_OR_RETURN(
          preflight_.plan.tables,
          source::ListPublishedTables(source_, preflight_.plan.replication.publication));
    }
    ASSIGN_OR_RETURN(fence_, Fence::Open(OptionsOf(source_), TablesToFence()));
    const absl::Status locked = fence_->Lock();
    if (pg::LostLockWait(locked)) return StillWritten("a table is locked against the fence");
    RETURN_IF_ERROR(locked);
    return WaitForReplay(source_, cutover_.timeout, findings_);
  }

  // Repeats the checks under the fence's locks, to find what the stream does not show: DDL,
  // prepared transactions, and changes to the publication.
  absl::Status CheckAgain() {
    RETURN_IF_ERROR(ReadStatus());
    ASSIGN_OR_RETURN(const auto signatures, ReadSignatures());
    if (signatures != signatures_) return StillWritten("it has altered or rewritten a table");
    RETURN_IF_ERROR(CheckFirst());
    return fence_->Covers(TablesToFence()) ? absl::OkStatus() : StillWritten("it has new tables");
  }

  absl::Status Finish() {
    RETURN_IF_ERROR(sequences_.Write(target_, values_, cutover_.sequence_gap));
    report_.sequences = sequences_.size();
    RETURN_IF_ERROR(RunLastSteps());
    if (cutover_.reverse) {
      RETURN_IF_ERROR(WithHint(Reverse(options_, servers_, preflight_),
                               "Keep the application stopped, and do not switch yet. The same "
                               "command completes the reverse replication."));
    }
    RETURN_IF_ERROR(LiftTargetsFence(target_));
    if (moves_jobs_) {
      RETURN_IF_ERROR(StartJobs(source_, OptionsOf(target_)));
    }
    RETURN_IF_ERROR(fence_->Commit(moves_jobs_ ? kStopJobsSql : ""));
    if (preflight_.facts.progress)
      report_.position = std::max(report_.position, preflight_.facts.progress->position);
    report_.reversed = cutover_.reverse;
    report_.fenced = fence_->has_triggers();
    report_.ok = true;
    return absl::OkStatus();
  }

  absl::Status RunLastSteps() {
    ASSIGN_OR_RETURN(const std::vector<state::Step> steps, ListLastSteps());
    tablesync::CopyProgress copy_progress;
    tablesync::CopyContext context = StepContext();
    context.copy_progress = &copy_progress;
    RETURN_IF_ERROR(
        tablesync::RunSteps(context, steps, state::Stage::kCutover, state::Stage::kRestore));
    // The steps committed asynchronously. This synchronous commit flushes them too.
    return state::FlushProgress(target_, options_.slot);
  }

  absl::Time quiet_until_;
  Lsn start_;
  std::optional<PauseRequest> pause_;
  std::optional<Fence> fence_;
  state::Progress progress_;
  Writers writers_;
};

}  // namespace

absl::StatusOr<CutoverReport> CutOverStoppedSource(const Options& options,
                                                   const CutoverOptions& cutover,
                                                   Servers& servers) {
  return Cutover(options, cutover, servers).Run();
}

}  // namespace pgbarge::replicator
