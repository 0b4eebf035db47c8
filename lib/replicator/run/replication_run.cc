#include "lib/replicator/run/replication_run.h"

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/cdc/reconnect_loop.h"
#include "lib/cdc/stream.h"
#include "lib/pg/error.h"
#include "lib/pg/origin.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/preflight/roles.h"
#include "lib/replicator/preflight/slot_reading.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/preflight/warnings.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/run/follower.h"
#include "lib/replicator/run/initial_copy.h"
#include "lib/replicator/run/resync.h"
#include "lib/replicator/run/set_aside.h"
#include "lib/replicator/setup/requests.h"
#include "lib/replicator/setup/start.h"
#include "lib/replicator/setup/teardown.h"
#include "lib/replicator/unpublished/stages.h"
#include "lib/source/option_names.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::replicator {
namespace {

// A stop request must not wait for a server that is gone, or for a lock.
constexpr absl::Duration kUndoTimeout = absl::Seconds(8);
constexpr absl::Duration kShutdownTimeout = absl::Seconds(1);

// One call of Replicate(). Each session starts from the LSN that the target has stored.
class Run : public cdc::ReconnectLoop {
 public:
  Run(const Options& options, bool adds_tables, const std::stop_token& stop)
      : ReconnectLoop(/*binary=*/true, options.end),
        options_(options),
        adds_tables_(adds_tables),
        stop_(stop),
        run_(options) {}

  absl::StatusOr<Summary> UntilDone() {
    absl::Status status = RunSessions(stop_);
    if (stage_ == Stage::kSettingUp) Undo();
    if (stage_ == Stage::kSetUp && !status.ok()) RecordStop(status);
    if (!status.ok() && !absl::IsCancelled(status)) return status;
    return Summary{.reached_end = status.ok(),
                   .position = run_.position,
                   .transactions = run_.stats.transactions,
                   .changes = run_.stats.changes,
                   .conflicts = run_.stats.conflicts};
  }

 private:
  enum class Stage { kChecking, kSettingUp, kSetUp };

  Lsn resume_lsn() const override { return run_.position; }

  // Until both ends have passed the checks, an outage cannot be told from a wrong address.
  bool MayRetry(const absl::Status& failure) const override {
    return stage_ != Stage::kChecking || options_.waits_for_servers || pg::LostLockWait(failure);
  }

  bool NeedsText(const absl::Status& failure) const override {
    return stage_ == Stage::kSetUp &&
           (apply::IsNeedsText(failure) || ReconnectLoop::NeedsText(failure));
  }

  // Keeps a session on the target meanwhile, by which `status` tells this process from a dead one.
  void OnReconnect(const absl::Status& failure) override {
    run_.progress.CountReconnect();
    if (stage_ != Stage::kSetUp) return;
    if (!while_reconnecting_.ok()) {
      pg::ConnectOptions target = TargetOptions(options_, stop_);
      target.tag = ReconnectingTag(options_.slot);
      while_reconnecting_ = pg::Connection::Open(target);
      if (!while_reconnecting_.ok()) return;
    }
    absl::Status recorded =
        state::RecordOutage(*while_reconnecting_, options_.slot, FirstLine(failure));
    if (!recorded.ok()) while_reconnecting_ = std::move(recorded);
  }

  absl::Status RunSession() override {
    const absl::Status status = ConnectAndRun();
    if (pg::SqlState(status) == pg::sqlstate::kReadOnlyTransaction && options_.primary.empty()) {
      return WithHint(status, "If the source is a standby, give its primary as --primary.");
    }
    if (stage_ == Stage::kSetUp && SetAsideCauseOf(status, options_, stop_).value_or(false)) {
      return Outdated("the target can now take what it has refused");
    }
    return run_.errors.JudgeCopy(status);
  }

  absl::Status ConnectAndRun() {
    ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options_, stop_));
    SessionStart start;
    ASSIGN_OR_RETURN(std::unique_ptr<cdc::Prefetch> prefetch, Begin(servers, start));
    AddedTables added;
    RETURN_IF_ERROR(CheckAndPlan(servers, start, added));
    while_reconnecting_ = absl::UnknownError("");
    if (stage_ == Stage::kChecking) run_.progress.SetPhase(Phase::kSettingUp);
    StartPlan& plan = start.preflight.plan;
    if (plan.needs_text) SwitchToText(*plan.needs_text);
    start.binary = binary_;
    start.adds_tables = adds_tables_;
    RETURN_IF_ERROR(SetUpOrResume(servers, added, start.preflight.facts, plan));
    if (plan.replication.roles && adds_tables_) {
      RETURN_IF_ERROR(CreateRoles(servers));
    }
    RETURN_IF_ERROR(FinishResync(options_, servers, plan.replication));
    ASSIGN_OR_RETURN(start.survey, Survey(servers, plan.replication));
    ResolveEnd(start.survey->lsn);

    Follower follower(options_, servers, start, run_, std::move(prefetch));
    // Before the releases of May 2025, a transaction that is open while a table is published leaves
    // pgoutput believing that the table is not. Each such transaction commits before the table's
    // snapshot, so a walsender that starts there sees none.
    const auto catch_up = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const state::Tables tables,
                       state::ListTables(*servers.target, options_.slot));
      Lsn newest;
      for (const auto& [oid, table] : tables) newest = std::max(newest, table.snapshot);
      // After a crash, some of several writers may be ahead.
      ASSIGN_OR_RETURN(const auto ahead, state::FindWritersAhead(*servers.target, options_.slot));
      for (const state::WriterProgress& writer : ahead) newest = std::max(newest, writer.position);
      if (end_) end_ = std::max(*end_, newest);
      return newest > run_.position ? follower.Until(newest, /*is_catching_up=*/true)
                                    : absl::OkStatus();
    };
    if (plan.replication.is_copied) {
      RETURN_IF_ERROR(CreateLaterTables(options_, servers, plan, run_.progress));
    } else {
      RETURN_IF_ERROR(FinishCopy(options_, servers, plan, run_.progress, catch_up));
      if (adds_tables_) {
        RETURN_IF_ERROR(OfCopy(FillAfterCopy(servers, plan.replication)));
      }
      RETURN_IF_ERROR(state::RecordCopied(*servers.target, options_.slot));
    }
    RETURN_IF_ERROR(catch_up());
    if (!end_) return follower.WithTableSync(/*ends_when_synced=*/false);
    RETURN_IF_ERROR(follower.Until(*end_, /*is_catching_up=*/false));
    if (adds_tables_ && follower.has_tables_waiting()) {
      RETURN_IF_ERROR(follower.WithTableSync(/*ends_when_synced=*/true));
    }
    pg::Overlap({&*servers.target}, {[&] {
                                       return state::RecordStop(*servers.target, options_.slot,
                                                                "reached its end position");
                                     },
                                     [&] { return pg::DropOrigins(*servers.target); }})
        .IgnoreError();
    return absl::OkStatus();
  }

  // A run with an end keeps its first survey, which is the only one from before --endpos=now.
  absl::StatusOr<std::shared_ptr<const source::TableSurvey>> Survey(
      Servers& servers, const state::Replication& replication) {
    if (end_ && survey_ != nullptr) return survey_;
    const std::string usual_encoding = servers.source->Setting("client_encoding");
    RETURN_IF_ERROR(UseEncoding(servers, EncodingOfValues(servers)));
    ASSIGN_OR_RETURN(survey_, source::SurveyTables(*servers.source, replication.publication_oid));
    RETURN_IF_ERROR(UseEncoding(servers, usual_encoding));
    return survey_;
  }

  // Takes the slot over and notes what the source has. It also starts to read any backlog, so
  // that this overlaps with the checks.
  absl::StatusOr<std::unique_ptr<cdc::Prefetch>> Begin(Servers& servers, SessionStart& start) {
    pg::Connection& source = *servers.source;
    absl::StatusOr<source::SlotLsns> slot;
    RETURN_IF_ERROR(pg::Overlap(
        servers.Reached(), {[&] { return TakeOver(servers, options_.slot, holder_); },
                            [&] { return Store(source::CurrentWalLsn(source), start.lsn); },
                            [&] { return Store(source::ListTableNames(source), start.tables); },
                            [&] {
                              slot = source::ReadSlotLsns(servers.slot_server(), options_.slot);
                              return absl::OkStatus();
                            }}));
    if (!slot.ok()) return nullptr;
    const Lsn* given = std::get_if<Lsn>(&options_.end);
    const Lsn end = given != nullptr ? *given : end_.value_or(start.lsn);
    return StartPrefetch(options_, servers, *slot, std::min(end, start.lsn), binary_);
  }

  // Refuses unless the preflight finds no blocker, and nobody reads the slot.
  absl::Status CheckAndPlan(Servers& servers, SessionStart& start, AddedTables& added) {
    Findings findings;
    ASSIGN_OR_RETURN(start.preflight, RunPreflight(options_, servers, findings));
    Facts& facts = start.preflight.facts;
    if (stage_ == Stage::kSetUp && facts.start == Start::kFinished) {
      return absl::CancelledError("a cutover has finished this replication");
    }
    if (stage_ == Stage::kSetUp && facts.start == Start::kFirst) {
      return Refusal(
          absl::StrFormat(
              "the target no longer knows slot \"%s\": it was restored or replaced, or the "
              "replication was dropped",
              options_.slot),
          source::kStartOver);
    }
    if (options_.must_resume && facts.start == Start::kFirst && !facts.record) {
      return Refusal(
          NoReplication(options_.slot) + ", though this service has run it before: it was dropped",
          "To start afresh, delete the file that --state-file names.");
    }
    if (facts.start == Start::kResume &&
        (IsReselected(facts, start.preflight.plan) || !start.preflight.plan.requests.empty())) {
      RETURN_IF_ERROR(findings.ToStatus());
      if (!start.preflight.plan.has_tables)
        return pg::LockWaitError(
            "could not change the selection, as a table is locked on the source");
      stage_ = Stage::kSetUp;
      RETURN_IF_ERROR(CarryOutRequests(servers, start.preflight));
      return Outdated("the tables to replicate or to copy have changed");
    }
    if (!adds_tables_ && facts.is_set_up()) {
      LeaveOutNewTables(start.preflight.plan);
      start.preflight.plan.captures = start.preflight.plan.replication.is_captured();
    }
    ASSIGN_OR_RETURN(added, PlanAddedTables(options_, servers, start.preflight, findings,
                                            tablesync::Rehearsal::kBeforeCopy));
    if (adds_tables_ && !facts.is_set_up()) {
      RETURN_IF_ERROR(CheckUnpublished(servers, start.preflight, findings));
    }
    if (adds_tables_) {
      RETURN_IF_ERROR(CheckNoJobsOnTarget(servers, start.preflight, findings));
    }
    // The slot is read again once it is inactive, as an earlier reader may have advanced it since
    // the preflight.
    std::optional<source::Slot> slot;
    const absl::Status waited = pg::Overlap(
        servers.Reached(),
        {[&] {
           return adds_tables_ && stage_ == Stage::kChecking
                      ? AddWarnings(servers, start.preflight.plan.replication, findings)
                      : absl::OkStatus();
         },
         [&] {
           RETURN_IF_ERROR(findings.ToStatus());
           return Store(
               source::WaitForSlot(servers.slot_server(), options_.slot, facts.is_set_up()), slot);
         }});
    if (adds_tables_) warnings_.Log(findings);
    RETURN_IF_ERROR(waited);
    if (slot.has_value() != facts.slot.has_value()) {
      return absl::UnavailableError(
          absl::StrFormat("slot \"%s\" has just been created or dropped", options_.slot));
    }
    facts.slot = slot;
    return absl::OkStatus();
  }

  absl::Status SetUpOrResume(Servers& servers, const AddedTables& added, const Facts& facts,
                             StartPlan& plan) {
    stage_ = facts.is_set_up() ? Stage::kSetUp : Stage::kSettingUp;
    ASSIGN_OR_RETURN(const state::Progress stored,
                     facts.is_set_up() ? PrepareToResume(*servers.target, options_.slot)
                                       : SetUp(options_, servers, added, facts, plan));
    stage_ = Stage::kSetUp;
    run_.position = stored.position;
    run_.progress.SetApplied(run_.position, stored.as_of, run_.stats);
    if (!facts.is_set_up()) return absl::OkStatus();

    if (plan.replication.source_started != servers.identity->server_started) {
      ASSIGN_OR_RETURN(cdc::StreamOptions stream,
                       StreamOptions(options_, servers, plan.replication, facts.slot->confirmed));
      stream.binary = binary_;
      RETURN_IF_ERROR(CheckSameHistory(stream, facts.slot->confirmed, stored, stop_));
      RETURN_IF_ERROR(
          source::WaitForSlot(servers.slot_server(), options_.slot, /*is_ours=*/true).status());
    }
    return Resume(options_, servers, added, facts, plan);
  }

  void RecordStop(const absl::Status& status) {
    LOG_IF(INFO, absl::IsCancelled(status) && !stop_.stop_requested()) << status.message();
    const Timeout timeout(kShutdownTimeout);
    absl::StatusOr<pg::Connection> target = ConnectToTarget(options_, timeout.token());
    if (!target.ok()) return;
    if (state::RecordStop(*target, options_.slot, status.message()).ok())
      pg::DropOrigins(*target).IgnoreError();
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
  RunState run_;
  Stage stage_ = Stage::kChecking;
  pg::SessionId holder_;
  WarningLog warnings_;
  absl::StatusOr<pg::Connection> while_reconnecting_;
  std::shared_ptr<const source::TableSurvey> survey_;
};

}  // namespace

absl::StatusOr<Summary> Replicate(const Options& options, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<Summary> {
    RETURN_IF_ERROR(CheckOptions(options));
    return Run(options, /*adds_tables=*/true, stop).UntilDone();
  });
}

absl::StatusOr<Summary> Resync(const Options& options, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<Summary> {
    RETURN_IF_ERROR(CheckOptions(options));
    RETURN_IF_ERROR(GiveUpSlot(options, stop));
    Options up_to_now = options;
    up_to_now.end = Now();
    return Replicate(up_to_now, stop);
  });
}

absl::Status Drain(Options options, std::optional<Lsn> position, const std::stop_token& stop) {
  options.end = Never();
  if (position) options.end = *position;
  RETURN_IF_ERROR(Run(options, /*adds_tables=*/false, stop).UntilDone().status());
  return CheckStop(stop);
}

}  // namespace pgbarge::replicator
