#include "lib/replicator/cutover/switchover.h"

#include <future>

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/sessions.h"
#include "lib/replicator/cutover/fence.h"
#include "lib/replicator/cutover/reverse.h"
#include "lib/replicator/cutover/standby.h"
#include "lib/replicator/cutover/steps.h"
#include "lib/replicator/cutover/switch_plan.h"
#include "lib/replicator/cutover/watchdog.h"
#include "lib/replicator/drift/catalog_version.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/replication_run.h"
#include "lib/tablesync/ddl_runner.h"

namespace pgbarge::replicator {
namespace {

using SwitchStage = SwitchRecord::Stage;

constexpr absl::Duration kLowLag = absl::Milliseconds(100);

class Switchover : CutoverSteps {
 public:
  // `abort` interrupts all that is done on `servers`.
  Switchover(const Options& options, const CutoverOptions& cutover, Servers& servers,
             std::stop_source abort)
      : CutoverSteps(options, cutover, servers), abort_(std::move(abort)) {}

  absl::StatusOr<CutoverReport> Run() {
    if (cutover_.pgbouncer) {
      ASSIGN_OR_RETURN(pgbouncer_, PgBouncer::Connect(cutover_.pgbouncer->admin, source_.stop()));
      ASSIGN_OR_RETURN(record_,
                       PlanSwitch(*pgbouncer_, *cutover_.pgbouncer, servers_, lasting_findings_));
    }
    RETURN_IF_ERROR(ReadStatus());
    if (!findings_.HasBlocker()) {
      RETURN_IF_ERROR(Follow());
    }
    for (const auto step : {&Switchover::Check, &Switchover::DoSlowWork, &Switchover::CheckLast,
                            &Switchover::WaitForLowLag,
                            cutover_.dry_run ? &Switchover::TimeLastSteps : &Switchover::Switch}) {
      if (step == &Switchover::Check ? findings_.HasBlocker() : IsBlocked()) break;
      RETURN_IF_ERROR((this->*step)());
    }
    report_.findings = FindingsUnderCutoverRules().Sorted();
    return report_;
  }

 private:
  // Makes sure that something applies the source's changes, unless this is a dry run.
  absl::Status Follow() {
    ASSIGN_OR_RETURN(is_followed_, IsRunning(target_, preflight_.plan.replication));
    if (absl::c_any_of(preflight_.facts.known,
                       [](const auto& entry) { return entry.second.pending; }))
      return absl::OkStatus();
    if (!is_followed_ && cutover_.dry_run) {
      lasting_findings_.Warn("not_timed", options_.slot,
                             "replicate is not running, so the lag was not measured",
                             "Start it, and rehearse again.");
      return absl::OkStatus();
    }
    if (!std::exchange(is_followed_, true)) {
      std::packaged_task<absl::Status(const std::stop_token&)> apply(
          [this](const std::stop_token& stop) { return Drain(options_, std::nullopt, stop); });
      applied_ = apply.get_future();
      applier_ = std::jthread(std::move(apply));
    }
    RETURN_IF_ERROR(CatchUpBy(MonotonicNow() + cutover_.timeout));
    return MayAwaitRecords() ? ReadStatus() : absl::OkStatus();
  }

  // Returns false at `deadline`.
  absl::StatusOr<bool> WaitForTarget(Lsn position, absl::Time deadline) {
    while (true) {
      ASSIGN_OR_RETURN(const auto progress, state::FindProgress(target_, options_.slot));
      if (!progress) return absl::UnavailableError("the replication has just been dropped");
      report_.position = progress->position;
      if (progress->position >= position || MonotonicNow() > deadline)
        return progress->position >= position;
      if (applied_.valid() &&
          applied_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
        RETURN_IF_ERROR(applied_.get());
      }
      RETURN_IF_ERROR(Sleep(absl::Milliseconds(2), target_.stop()));
    }
  }

  absl::Status CatchUpBy(absl::Time deadline) {
    ASSIGN_OR_RETURN(const Lsn now, source::FlushedWalLsn(source_));
    ASSIGN_OR_RETURN(const bool has_reached, WaitForTarget(now, deadline));
    return has_reached && MonotonicNow() < deadline ? absl::OkStatus() : BlockAsBehind(now);
  }

  absl::Status Check() {
    RETURN_IF_ERROR(CheckFirst());
    if (IsBlocked() || !is_followed_) return absl::OkStatus();
    // Once the source is locked, the two ends are at one LSN anyway.
    return CompareAlteredTables(/*as_of_one_lsn=*/!fence_);
  }

  absl::Status DoSlowWork() {
    if (!cutover_.dry_run) {
      RETURN_IF_ERROR(CarryRolesAndSettings());
      RETURN_IF_ERROR(SendUnpublished(Sending::kSend));
    }
    return Refresh();
  }

  // The checks are repeated during the pause only if the source's catalog changes from here on.
  absl::Status CheckLast() {
    ASSIGN_OR_RETURN(catalog_version_, ReadCatalogVersion(source_));
    RETURN_IF_ERROR(ReadStatus());
    if (findings_.HasBlocker()) return absl::OkStatus();
    RETURN_IF_ERROR(Check());
    ASSIGN_OR_RETURN(last_steps_, ListLastSteps());
    ASSIGN_OR_RETURN(last_session_, StepContext().ConnectToTarget(target_.stop()));
    RETURN_IF_ERROR(last_session_->Run("BEGIN"));
    RETURN_IF_ERROR(tablesync::RunInOpenTransaction(*last_session_, last_steps_));
    RETURN_IF_ERROR(last_session_->Run("ROLLBACK"));
    // Then only those that move have to be set during the pause.
    if (cutover_.dry_run || IsBlocked()) return absl::OkStatus();
    written_ = values_;
    return sequences_.Write(target_, values_, cutover_.sequence_gap);
  }

  // Waits until the target takes next to no time to catch up, or gets no quicker.
  absl::Status WaitForLowLag() {
    if (!is_followed_) return absl::OkStatus();
    // Under a pause request, replicate stores each LSN that it reaches at once, and durably.
    const absl::Time deadline = MonotonicNow() + cutover_.timeout;
    {
      const Timeout timeout(cutover_.timeout, source_.stop());
      absl::StatusOr<PauseRequest> pause =
          PauseRequest::Take(TargetOptions(options_, {}), options_.slot, timeout.token());
      if (!pause.ok() && MonotonicNow() >= deadline) return CatchUpBy(deadline);
      ASSIGN_OR_RETURN(pause_, std::move(pause));
    }
    RETURN_IF_ERROR(pause_->Allow(Lsn(INT64_MAX)));
    const absl::Duration bearable =
        cutover_.pgbouncer.value_or(PgBouncerOptions()).pause_timeout / 4;
    for (absl::Duration before = absl::InfiniteDuration(); !findings_.HasBlocker();) {
      const absl::Time start = MonotonicNow();
      RETURN_IF_ERROR(CatchUpBy(deadline));
      const absl::Duration lag = MonotonicNow() - start;
      if (lag < bearable && (lag < kLowLag || lag > before)) break;
      before = lag;
    }
    return absl::OkStatus();
  }

  absl::Status TimeLastSteps() {
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(DrainAndSend());
    if (is_followed_) report_.pause = MonotonicNow() - start;
    report_.ok = !IsBlocked();
    return absl::OkStatus();
  }

  // Gives the target all that the source has now.
  absl::Status DrainAndSend() {
    RETURN_IF_ERROR(WaitForReplay(source_, cutover_.timeout, findings_));
    ASSIGN_OR_RETURN(const Lsn last, source::FlushedWalLsn(source_));
    std::future<absl::Status> triggers = std::async(std::launch::async, [this] {
      return fence_ ? fence_->CreateTriggers() : absl::OkStatus();
    });
    ASSIGN_OR_RETURN(values_, sequences_.ReadSource(source_));
    ASSIGN_OR_RETURN(const std::string version, ReadCatalogVersion(source_));
    ASSIGN_OR_RETURN(const bool has_reached,
                     is_followed_ ? WaitForTarget(last, MonotonicNow() + cutover_.timeout) : true);
    if (!has_reached) return BlockAsBehind(last);
    RETURN_IF_ERROR(triggers.get());
    if (fence_ && version != catalog_version_) {
      RETURN_IF_ERROR(CheckDuringPause());
    }
    report_.sequences = sequences_.size();
    if (IsBlocked()) return absl::OkStatus();
    RETURN_IF_ERROR(SendUnpublished(fence_ ? Sending::kSend : Sending::kOnlyLook));
    return fence_ ? sequences_.Write(target_, values_, cutover_.sequence_gap, written_)
                  : absl::OkStatus();
  }

  absl::Status CheckDuringPause() {
    LOG(INFO) << "checking both ends again, as the source's catalog has changed";
    RETURN_IF_ERROR(ReadStatus());
    if (findings_.HasBlocker()) return absl::OkStatus();
    written_.clear();
    RETURN_IF_ERROR(Check());
    if (!fence_->Covers(TablesToFence())) {
      findings_.Block(
          "source_still_written", "source",
          Refusal("the source has just got new tables", "Switch when no migration runs."));
    }
    return Store(ListLastSteps(), last_steps_);
  }

  absl::Status Switch() {
    ASSIGN_OR_RETURN(watchdog_, Watchdog::Start(cutover_.pgbouncer->watchdog));
    ASSIGN_OR_RETURN(fence_, Fence::Open(OptionsOf(source_), TablesToFence()));
    RETURN_IF_ERROR(ExplainLock(fence_->LockAgainstVacuum()));
    record_.source_session = fence_->session();
    record_.target_session = last_session_->session();
    if (fence_->is_new()) record_.fenced = NamesOf(TablesToFence());
    report_.fenced = fence_->has_triggers();

    const absl::Time start = MonotonicNow();
    absl::Status status = PauseAndCommit();
    // What is not committed by now is rolled back.
    fence_.reset();
    last_session_.reset();
    const bool has_committed = record_.stage == SwitchStage::kResuming;
    if (has_committed && cutover_.reverse) status = Reverse(options_, servers_, preflight_);
    const absl::StatusOr<bool> is_switched =
        has_committed && Resume().ok() ? true : ResumeTraffic(record_);
    report_.pause = MonotonicNow() - start;
    // After a failure, the watchdog has a try of its own.
    if (is_switched.ok()) Enter(SwitchStage::kDone).IgnoreError();
    LOG_IF(ERROR, !is_switched.ok() && !status.ok()) << status.message();
    ASSIGN_OR_RETURN(report_.switched, is_switched);
    if (status.ok() && report_.switched && moves_jobs_) status = MoveJobs();
    report_.ok = report_.switched;
    report_.fenced &= report_.switched;
    report_.reversed = report_.switched && cutover_.reverse;
    if (status.ok()) return status;
    // The exit code must tell that something has gone wrong, also after a signal.
    return WithDetail(
        WithCode(status, absl::StatusCode::kFailedPrecondition),
        absl::StrFormat("Clients waited %s. %s",
                        absl::FormatDuration(absl::Ceil(*report_.pause, absl::Milliseconds(1))),
                        report_.switched
                            ? "The traffic goes on at the target. Run pgbarge cutover without "
                              "--pgbouncer to finish what is left."
                            : "The traffic goes on at the source, and nothing is switched."));
  }

  absl::Status ExplainLock(const absl::Status& status) {
    if (!pg::LostLockWait(status)) return status;
    ASSIGN_OR_RETURN(const std::string holders, pg::DescribeSessions(source_, R"(ARRAY(
        SELECT coalesce(pid, 0) FROM pg_locks WHERE granted AND mode ~ 'Exclusive|^ShareLock' AND relation >= 16384
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))"));
    return WithHint(WithDetail(status, "Locks are held by " + holders),
                    "Switch once that has ended, with every writer going through PgBouncer.");
  }

  absl::Status Enter(SwitchStage stage) {
    record_.stage = stage;
    return watchdog_->Tell(record_);
  }

  // Leaves the record in stage kResuming if it has made the switch.
  absl::Status PauseAndCommit() {
    const absl::Duration limit = cutover_.pgbouncer->pause_timeout;
    {
      const Timeout timeout(limit);
      const std::stop_callback at_timeout(timeout.token(), [this] { abort_.request_stop(); });
      absl::Status status = PauseAndPoint();
      if (absl::IsCancelled(status)) {
        return Refusal(absl::StrCat(timeout.token().stop_requested()
                                        ? "gave up after " + absl::FormatDuration(limit)
                                        : "interrupted",
                                    ", while waiting for ", awaited_),
                       "Run the same command again, if need be with a longer --pause-timeout.");
      }
      if (!status.ok() || IsBlocked()) return status;
    }
    RETURN_IF_ERROR(Enter(SwitchStage::kCommitting));
    RETURN_IF_ERROR(fence_->Commit(""));
    RETURN_IF_ERROR(state::FlushProgress(*last_session_, options_.slot));
    RETURN_IF_ERROR(last_session_->Run("COMMIT"));
    Enter(SwitchStage::kResuming).IgnoreError();
    return absl::OkStatus();
  }

  absl::Status PauseAndPoint() {
    RETURN_IF_ERROR(Enter(SwitchStage::kPausing));
    awaited_ = "PgBouncer's clients to end their transactions";
    for (const auto& [entry, destination] : record_.destinations) {
      RETURN_IF_ERROR(pgbouncer_->Pause(entry));
    }
    awaited_ = "the locks on the source's tables";
    RETURN_IF_ERROR(ExplainLock(fence_->Lock()));
    awaited_ = "the target to get the last changes";
    RETURN_IF_ERROR(DrainAndSend());
    if (IsBlocked()) return absl::OkStatus();
    RETURN_IF_ERROR(BeginLastTransaction());

    awaited_ = "--switch-command";
    RETURN_IF_ERROR(Enter(SwitchStage::kEditing));
    const absl::Status edited = RunUserCommand(
        "--switch-command", cutover_.pgbouncer->switch_command, source_.stop(), [this](int group) {
          record_.command_group = group;
          return watchdog_->Tell(record_);
        });
    record_.command_group = 0;
    RETURN_IF_ERROR(edited);
    awaited_ = "PgBouncer to reload";
    RETURN_IF_ERROR(pgbouncer_->Reload());
    return CheckSwitched(*pgbouncer_, *cutover_.pgbouncer, record_, target_);
  }

  // It has all that replication could not go on with, and its commit is the switch.
  absl::Status BeginLastTransaction() {
    pg::Connection& session = *last_session_;
    ASSIGN_OR_RETURN(const pg::Result id, session.Execute(R"(
        BEGIN; SET LOCAL synchronous_commit = on; SELECT pg_catalog.pg_current_xact_id())"));
    record_.transaction = id.front().Text(0);
    RETURN_IF_ERROR(tablesync::RunInOpenTransaction(session, last_steps_));
    RETURN_IF_ERROR(LiftTargetsFence(session));
    return cutover_.reverse ? state::RecordFinished(session, options_.slot) : absl::OkStatus();
  }

  absl::Status Resume() {
    pgbouncer_->set_stop({});
    for (const auto& [entry, destination] : record_.destinations) {
      RETURN_IF_ERROR(pgbouncer_->Resume(entry));
    }
    return absl::OkStatus();
  }

  // Until they are stopped, the fence keeps the source's jobs from writing.
  absl::Status MoveJobs() {
    RETURN_IF_ERROR(StartJobs(source_, OptionsOf(target_)));
    return source_.Run(kStopJobsSql);
  }

  std::stop_source abort_;
  std::optional<PgBouncer> pgbouncer_;
  SwitchRecord record_;
  std::unique_ptr<Watchdog> watchdog_;
  const char* awaited_ = "";

  bool is_followed_ = false;
  std::future<absl::Status> applied_;
  std::jthread applier_;
  std::optional<PauseRequest> pause_;

  std::string catalog_version_;
  std::vector<Sequences::Value> written_;
  std::vector<state::Step> last_steps_;
  std::optional<pg::Connection> last_session_;
  std::optional<Fence> fence_;
};

}  // namespace

absl::StatusOr<CutoverReport> SwitchOver(const Options& options, const CutoverOptions& cutover,
                                         const std::stop_token& stop) {
  if (cutover.pgbouncer) {
    RETURN_IF_ERROR(CheckPgBouncerOptions(*cutover.pgbouncer, cutover.dry_run));
  }
  const std::stop_source abort;
  const std::stop_callback forward_stop(stop, [&] { abort.request_stop(); });
  ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, abort.get_token()));
  return Switchover(options, cutover, servers, abort).Run();
}

}  // namespace pgbarge::replicator
