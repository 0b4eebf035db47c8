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
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/preflight/slot_reading.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/preflight/warnings.h"
#include "lib/replicator/replicator.h"
#include "lib/replicator/run/apply_loop.h"
#include "lib/replicator/run/initial_copy.h"
#include "lib/replicator/setup/start.h"
#include "lib/replicator/setup/teardown.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kPostponedTableDelay = absl::Seconds(10);
// A stop request must not wait for a server that is gone, or for a lock.
constexpr absl::Duration kUndoTimeout = absl::Seconds(8);
constexpr absl::Duration kShutdownTimeout = absl::Seconds(1);

apply::OnConflict ForApply(OnConflict on_conflict) {
  if (on_conflict == OnConflict::kSkip) return apply::OnConflict::kSkip;
  return on_conflict == OnConflict::kOverwrite ? apply::OnConflict::kOverwrite
                                               : apply::OnConflict::kStop;
}

// One call of Replicate(). Each session starts from the LSN that the target has stored.
class Run : public cdc::ReconnectLoop {
 public:
  Run(const Options& options, bool adds_tables, const std::stop_token& stop)
      : ReconnectLoop(/*binary=*/true, options.end),
        options_(options),
        adds_tables_(adds_tables),
        stop_(stop),
        progress_(options) {}

  absl::StatusOr<Summary> UntilDone() {
    absl::Status status = RunSessions(stop_);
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

  // What one session has found before it changes anything.
  struct SessionStart {
    // The source's WAL LSN and tables from just before the preflight, which has seen at least
    // these.
    Lsn lsn;
    source::TableNames tables;

    Preflight preflight;
    AddedTables added;
  };

  Lsn resume_lsn() const override { return position_; }

  // Until both ends have passed the checks, an outage cannot be told from a wrong address.
  bool MayRetry(const absl::Status& failure) const override {
    return stage_ != Stage::kChecking || pg::LostLockWait(failure);
  }

  bool NeedsText(const absl::Status& failure) const override {
    return stage_ == Stage::kSetUp &&
           (apply::IsNeedsText(failure) || ReconnectLoop::NeedsText(failure));
  }

  void OnReconnect() override { progress_.CountReconnect(); }

  absl::Status RunSession() override {
    ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options_, stop_));
    RETURN_IF_ERROR(TakeOver(servers, options_.slot, holder_));
    ASSIGN_OR_RETURN(SessionStart start, CheckAndPlan(servers));
    StartPlan& plan = start.preflight.plan;
    if (plan.needs_text) SwitchToText(*plan.needs_text);
    RETURN_IF_ERROR(SetUpOrResume(servers, start.added, start.preflight.facts, plan));

    PauseLock pause_lock(*servers.target, options_.slot);
    const auto follow = [&](Goal goal) { return Follow(servers, start, pause_lock, goal); };
    RETURN_IF_ERROR(FinishCopy(options_, servers, plan.replication, progress_,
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

  // Refuses unless the preflight finds no blocker, and nobody reads the slot.
  absl::StatusOr<SessionStart> CheckAndPlan(Servers& servers) {
    SessionStart start;
    ASSIGN_OR_RETURN(start.lsn, source::CurrentWalLsn(*servers.source));
    ASSIGN_OR_RETURN(start.tables, source::ListTableNames(*servers.source));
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
    if (!adds_tables_ && facts.is_set_up()) LeaveOutNewTables(start.preflight.plan);
    ASSIGN_OR_RETURN(start.added, PlanAddedTables(options_, servers, start.preflight, findings));
    if (adds_tables_) {
      RETURN_IF_ERROR(CheckNoJobsOnTarget(servers, start.preflight, findings));
      if (stage_ == Stage::kChecking) {
        RETURN_IF_ERROR(AddWarnings(servers, start.preflight.plan.replication, findings));
      }
      warnings_.Log(findings);
    }
    RETURN_IF_ERROR(findings.ToStatus());

    // The slot is read again once it is inactive, as an earlier reader may have advanced it since
    // the preflight.
    ASSIGN_OR_RETURN(const auto slot,
                     source::WaitForSlot(*servers.source, options_.slot, facts.is_set_up()));
    if (slot.has_value() != facts.slot.has_value()) {
      return absl::UnavailableError(
          absl::StrFormat("slot \"%s\" has just been created or dropped", options_.slot));
    }
    facts.slot = slot;
    return start;
  }

  absl::Status SetUpOrResume(Servers& servers, const AddedTables& added, const Facts& facts,
                             StartPlan& plan) {
    stage_ = facts.is_set_up() ? Stage::kSetUp : Stage::kSettingUp;
    ASSIGN_OR_RETURN(const state::Progress stored,
                     facts.is_set_up() ? PrepareToResume(*servers.target, options_.slot)
                                       : SetUp(servers, added, facts, plan));
    stage_ = Stage::kSetUp;
    position_ = stored.position;
    progress_.SetApplied(position_, stored.as_of, stats_);
    RETURN_IF_ERROR(ResolveEnd(*servers.source));
    if (!facts.is_set_up()) return absl::OkStatus();

    if (plan.replication.source_started != servers.identity->server_started) {
      ASSIGN_OR_RETURN(cdc::StreamOptions stream,
                       StreamOptions(options_, servers, plan.replication));
      stream.binary = binary_;
      RETURN_IF_ERROR(CheckSameHistory(stream, facts.slot->confirmed, stored, stop_));
      RETURN_IF_ERROR(
          source::WaitForSlot(*servers.source, options_.slot, /*is_ours=*/true).status());
    }
    return Resume(servers, added, facts, plan);
  }

  static source::PublicationMonitor::Options MonitorOptions(const SessionStart& start) {
    const StartPlan& plan = start.preflight.plan;
    source::PublicationMonitor::Options options = {
        .publication = KnownPublicationOf(plan.replication),
        .wording = TargetWording(plan.replication.slot),
        .selection = plan.request.selection,
        .seen_tables = start.tables};
    const std::set<Oid> replicated = source::OidsOf(plan.tables);
    for (const source::UserTable& table : plan.publication.unpublished) {
      if (table.identity != source::UserTable::Identity::kUsable &&
          !replicated.contains(table.oid)) {
        options.awaiting_key.insert(table.oid);
      }
    }
    return options;
  }

  // Applies the slot's changes until `goal`.
  absl::Status Follow(Servers& servers, const SessionStart& start, PauseLock& pause_lock,
                      Goal goal) {
    const auto& [facts, plan] = start.preflight;
    pg::Connection& target = *servers.target;
    RETURN_IF_ERROR(
        source::WaitForSlot(*servers.source, options_.slot, /*is_ours=*/false).status());
    ASSIGN_OR_RETURN(cdc::StreamOptions stream, StreamOptions(options_, servers, plan.replication));
    const std::string usual_encoding = target.Setting("client_encoding");
    RETURN_IF_ERROR(UseEncoding(servers, stream.encoding));
    if (const std::string sql = ExpressionSettingsSql(servers); !sql.empty()) {
      RETURN_IF_ERROR(target.Run(sql));
    }
    ASSIGN_OR_RETURN(state::Skips skips, state::ReadSkips(target, options_.slot));
    ASSIGN_OR_RETURN(state::Tables tables, state::ListTables(target, options_.slot));
    for (const source::PublishedTable& table : plan.tables) tables.try_emplace(table.oid);
    const apply::SyncFilter filter(tables, start.lsn, facts.job_tables);
    if (end_) end_ = std::max(*end_, filter.newest_snapshot());
    stream.binary = binary_;
    stream.start = position_;
    stream.end = goal == Goal::kEnd ? end_ : filter.newest_snapshot();
    stream.idle_flush_interval = ApplyLoop::kIdleFlushInterval;
    stream.spilled_bytes = &progress_.spilled_bytes();
    LOG(INFO) << (goal == Goal::kEnd ? "replicating" : "catching up") << " slot \"" << options_.slot
              << "\" from " << position_
              << (stream.end > position_ ? " up to " + stream.end->ToString() : "");

    pg::SharedConnection shared_source(*servers.source);
    std::optional<source::PublicationMonitor> monitor(std::in_place, shared_source,
                                                      MonitorOptions(start));
    apply::Applier applier(shared_source, target,
                           {.policy = {options_.slot, ForApply(options_.on_conflict),
                                       options_.row_by_row, plan.replication.mapping},
                            .position = position_,
                            .skips = std::move(skips),
                            .binary = binary_,
                            .memory_limit = options_.memory_limit},
                           filter, stats_);
    RETURN_IF_ERROR(pause_lock.Poll());
    progress_.SetPhase(Phase::kReplicating);
    ApplyLoop apply_loop(
        {applier, stats_, pause_lock, *monitor, progress_, stop_}, stream.end,
        plan.has_postponed ? MonotonicNow() + kPostponedTableDelay : absl::InfiniteFuture());
    absl::Status status = cdc::Stream(stream, apply_loop, stop_);
    position_ = applier.position();
    progress_.spilled_bytes() = 0;
    progress_.SetApplied(position_, absl::InfinitePast(), stats_);
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(EndSessionAt(monitor->Poll()));
    monitor.reset();
    return UseEncoding(servers, usual_encoding);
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
  Stage stage_ = Stage::kChecking;
  pg::SessionId holder_;
  WarningLog warnings_;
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
