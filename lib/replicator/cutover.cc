#include <algorithm>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/error.h"
#include "lib/replicator/cutover/blockers.h"
#include "lib/replicator/cutover/fence.h"
#include "lib/replicator/cutover/materialized_views.h"
#include "lib/replicator/cutover/reverse.h"
#include "lib/replicator/cutover/sequences.h"
#include "lib/replicator/cutover/source_sessions.h"
#include "lib/replicator/cutover/standby.h"
#include "lib/replicator/cutover/waivers.h"
#include "lib/replicator/drift/schema_changes.h"
#include "lib/replicator/drift/status_checks.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/preflight/database_properties.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/run/apply_pause.h"
#include "lib/replicator/run/compare_at_lsn.h"
#include "lib/replicator/run/replication_run.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/state/conflicts.h"
#include "lib/tablesync/ddl_runner.h"

namespace pgbarge::replicator {
namespace {

// The source must receive no write for this long after the cutover starts.
constexpr absl::Duration kQuietTime = absl::Milliseconds(1100);
// The source must also receive no write for this long after its last commit, while a session is
// connected that may have made that commit.
constexpr absl::Duration kQuietTimeOfSessions = absl::Seconds(5);

// One call of CutOver(). Each step adds blockers to the findings, or returns an error.
class Cutover {
 public:
  Cutover(const Options& options, const CutoverOptions& cutover, Servers& servers)
      : options_(options),
        cutover_(cutover),
        servers_(servers),
        source_(*servers.source),
        target_(*servers.target) {}

  absl::StatusOr<CutoverReport> Run() {
    quiet_until_ = MonotonicNow() + kQuietTime;
    ASSIGN_OR_RETURN(start_, source::CurrentWalLsn(source_));
    ASSIGN_OR_RETURN(preflight_, RunStatusChecks(options_, servers_, findings_));
    // Records that are still to be applied may be all that differs.
    if (preflight_.plan.replication.is_captured() && !findings_.HasBlocker() &&
        FindingsUnderCutoverRules().HasBlocker() &&
        absl::c_none_of(preflight_.facts.known,
                        [](const auto& entry) { return entry.second.pending; })) {
      RETURN_IF_ERROR(CatchUp());
      if (!findings_.HasBlocker()) {
        findings_ = {};
        ASSIGN_OR_RETURN(preflight_, RunStatusChecks(options_, servers_, findings_));
      }
    }
    std::vector steps = {&Cutover::CheckFirst,
                         &Cutover::CatchUp,
                         &Cutover::CompareAlteredTables,
                         &Cutover::Refresh,
                         &Cutover::WaitForQuietSource,
                         &Cutover::LockOutWriters,
                         &Cutover::CatchUp,
                         &Cutover::CheckAgain,
                         &Cutover::Finish};
    if (preflight_.facts.start == Start::kFinished && cutover_.reverse) {
      findings_ = {};
      steps = {&Cutover::LockOutWriters, &Cutover::CheckFinished, &Cutover::Finish};
    }
    for (const auto step : steps) {
      // A warning that blocks a cutover stops it only after the first step, so that all such
      // warnings are listed at once.
      if ((step == steps.front() ? findings_ : FindingsUnderCutoverRules()).HasBlocker()) break;
      RETURN_IF_ERROR((this->*step)());
    }
    report_.findings = FindingsUnderCutoverRules().Sorted();
    return report_;
  }

 private:
  Findings FindingsUnderCutoverRules() const {
    std::vector<Finding> all = findings_.Sorted();
    absl::c_copy(row_differences_, std::back_inserter(all));
    return ApplyCutoverRules(all, cutover_.accept_missing);
  }

  // Reads the traces that DDL leaves on the source's replicated tables.
  absl::StatusOr<std::map<Oid, std::string>> ReadSignatures() {
    return catalog::ReadSignatures(source_,
                                   Collect(preflight_.plan.tables, &source::PublishedTable::oid));
  }

  pg::ConnectOptions SessionOptions(pg::ConnectOptions options) const {
    options.client_encoding = source_.Setting("client_encoding");
    return options;
  }

  absl::Status CheckNotReplicated() {
    ASSIGN_OR_RETURN(const Selection selection,
                     ReadSelection(source_, preflight_.plan.replication));
    relations_ = selection.relations;
    RETURN_IF_ERROR(CheckUnambiguous(cutover_.accept_missing, relations_));
    std::set<Oid> unselected = source::OidsOf(preflight_.plan.publication.unpublished);
    for (const auto& [oid, relation] : selection.relations) {
      if (!selection.selected.contains(oid)) unselected.insert(oid);
    }
    RETURN_IF_ERROR(FindNotReplicated(servers_, unselected, findings_));
    RETURN_IF_ERROR(CompareDatabaseProperties(servers_, preflight_.plan.replication, findings_));
    ASSIGN_OR_RETURN(moves_jobs_, CheckJobs(servers_, preflight_, findings_));
    RETURN_IF_ERROR(CheckCanFence(source_, preflight_.plan.tables, findings_));
    ASSIGN_OR_RETURN(sequences_, Sequences::Pair(source_, target_, unselected, findings_));
    ASSIGN_OR_RETURN(values_, sequences_.ReadSource(source_));
    return absl::OkStatus();
  }

  absl::Status CheckFirst() {
    RETURN_IF_ERROR(CheckNotReplicated());
    ASSIGN_OR_RETURN(views_, ListViewsToRefresh(source_, target_));
    if (!cutover_.refresh && !views_.empty()) {
      findings_.Warn("view_not_refreshed", "materialized views",
                     "these materialized views are empty or stale: " + ListSome(views_),
                     "Run REFRESH MATERIALIZED VIEW on each, in that order.");
      views_.clear();
    }
    return cutover_.reverse ? CheckReverse(options_, servers_, preflight_, findings_)
                            : absl::OkStatus();
  }

  // Brings the target up to now, and blocks if the source has changed since the start.
  absl::Status CatchUp() {
    // Sessions are listed before the LSN is read, so a transaction that ends in between is seen
    // either as open or as committed.
    ASSIGN_OR_RETURN(writers_, ListWriters(source_));
    if (writers_.has_open_write) return StillWritten("a transaction that has written is open");
    const Timeout timeout(cutover_.timeout, source_.stop());
    absl::Status status = WaitForCurrentLsn(timeout.token());
    if (absl::IsCancelled(status) && !source_.stop().stop_requested()) return NotCaughtUp();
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

  absl::Status NotCaughtUp() {
    ASSIGN_OR_RETURN(const auto progress, state::FindProgress(target_, options_.slot));
    findings_.Block(
        "not_caught_up", options_.slot,
        Refusal(
            absl::StrFormat("the target did not catch up within %s, and is %s of WAL behind",
                            absl::FormatDuration(cutover_.timeout),
                            FormatByteSize(source::BytesBetween(
                                progress.value_or(progress_).position, start_))),
            "Let pgbarge replicate run until pgbarge status shows no lag, or raise --timeout."));
    return absl::OkStatus();
  }

  // Compares the rows of the tables that DDL may have changed, that were published without being
  // copied, or in which changes were skipped.
  absl::Status CompareAlteredTables() {
    ASSIGN_OR_RETURN(signatures_, ReadSignatures());
    // The records that were applied since the preflight have changed the stored signatures.
    if (preflight_.plan.replication.is_captured()) {
      ASSIGN_OR_RETURN(preflight_.facts.known, state::ListTables(target_, options_.slot));
    }
    ASSIGN_OR_RETURN(const auto altered,
                     FindSchemaChanges(servers_, preflight_, {}, Depth::kRewrittenTables));
    ASSIGN_OR_RETURN(const auto with_losses, state::ListTablesWithLosses(target_, options_.slot));
    std::set<Oid> to_compare = CollectSet(altered, &SchemaChange::table);
    for (const source::PublishedTable& table : preflight_.plan.tables) {
      const bool is_uncopied = !preflight_.facts.known.contains(table.oid);
      if (is_uncopied ||
          with_losses.contains(preflight_.plan.replication.mapping.TargetTable(table.name)))
        to_compare.insert(table.oid);
    }
    for (const Oid oid : preflight_.plan.to_copy) to_compare.erase(oid);
    return Compare(to_compare,
                   "pgbarge verify names them. They were left by DDL, or by changes that were "
                   "passed over, which table pgbarge.conflicts lists.");
  }

  absl::Status Compare(std::set<Oid> tables, absl::string_view hint) {
    const auto difference = [&](const std::string& table) {
      return Finding{.severity = Severity::kWarning,
                     .name = "rows_differ",
                     .object = table,
                     .message = absl::StrFormat("in table \"%s\", the target's rows differ", table),
                     .fix = std::string(hint)};
    };
    const std::vector<Finding> others = findings_.Sorted();
    std::erase_if(tables, [&](Oid oid) {
      const std::string name = relations_[oid].name.Unquoted();
      const bool is_spared = IsAccepted(difference(name), others, cutover_.accept_missing);
      LOG_IF(WARNING, is_spared) << "the rows of table \"" << name
                                 << "\" may differ, and are not compared";
      return is_spared;
    });
    LOG_IF(INFO, !tables.empty()) << "comparing the rows of " << tables.size() << " table(s)";
    ASSIGN_OR_RETURN(const Verdict verdict,
                     CompareTables(options_, {.most_keys = 0}, servers_,
                                   preflight_.plan.replication, tables, nullptr));
    for (const TableVerdict& table : verdict.tables) {
      if (table.is_equal()) continue;
      Finding& finding = row_differences_.emplace_back(difference(table.name));
      if (!table.problem.empty()) finding.fix = "It could not be compared: " + table.problem;
    }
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

  absl::Status Refresh() {
    report_.materialized_views = views_.size();
    if (views_.empty()) return absl::OkStatus();
    pg::ConnectOptions target = SessionOptions(TargetOptions(options_, target_.stop()));
    target.setup_sql = ExpressionSettingsSql(servers_);
    return RefreshViews(target, views_);
  }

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
    absl::StatusOr<Fence> fence = Fence::Lock(
        SessionOptions(SourceOptions(options_, source_.stop())), preflight_.plan.tables);
    if (pg::LostLockWait(fence.status()))
      return StillWritten("a table is locked against the fence");
    ASSIGN_OR_RETURN(fence_, Annotate(std::move(fence), "could not fence the source"));
    return WaitForReplay(source_, cutover_.timeout, findings_);
  }

  // Repeats the checks under the fence's locks, to find what the stream does not show: DDL,
  // prepared transactions, and changes to the publication.
  absl::Status CheckAgain() {
    findings_ = {};
    ASSIGN_OR_RETURN(preflight_, RunStatusChecks(options_, servers_, findings_));
    if (!fence_->Covers(preflight_.plan.tables)) return StillWritten("it has new tables");
    ASSIGN_OR_RETURN(const auto signatures, ReadSignatures());
    if (signatures != signatures_) return StillWritten("it has altered or rewritten a table");
    return CheckFirst();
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
    RETURN_IF_ERROR(LiftFence(target_, preflight_.plan.tables));
    if (moves_jobs_) {
      RETURN_IF_ERROR(StartJobs(source_, SessionOptions(TargetOptions(options_, target_.stop()))));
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
    ASSIGN_OR_RETURN(std::vector<state::Step> steps, state::ListSteps(target_, options_.slot));
    std::erase_if(steps,
                  [](const state::Step& step) { return step.stage != state::Stage::kCutover; });
    if (!steps.empty()) {
      // Leaves out the steps for triggers that the source has dropped since the copy.
      ASSIGN_OR_RETURN(const auto objects, catalog::ListObjects(source_));
      const std::set<std::string> names = CollectSet(objects, &catalog::Object::Name);
      std::erase_if(steps, [&](const state::Step& step) {
        return preflight_.facts.baseline.contains(step.object) && !names.contains(step.object);
      });
    }
    tablesync::CopyProgress copy_progress;
    tablesync::CopyContext context =
        MakeCopyContext(options_, servers_, preflight_.plan.replication);
    context.copy_progress = &copy_progress;
    RETURN_IF_ERROR(
        tablesync::RunSteps(context, steps, state::Stage::kCutover, state::Stage::kCutover));
    // The steps committed asynchronously. This synchronous commit flushes them too.
    return state::FlushProgress(target_, options_.slot);
  }

  const Options& options_;
  const CutoverOptions& cutover_;
  Servers& servers_;
  pg::Connection& source_;
  pg::Connection& target_;

  absl::Time quiet_until_;
  Lsn start_;
  Preflight preflight_;
  std::map<Oid, catalog::Relation> relations_;
  std::map<Oid, std::string> signatures_;  // From before rows were compared.
  Findings findings_;
  std::vector<Finding> row_differences_;
  std::optional<PauseRequest> pause_;
  std::optional<Fence> fence_;
  bool moves_jobs_ = false;
  state::Progress progress_;
  Writers writers_;
  Sequences sequences_;
  std::vector<Sequences::Value> values_;
  std::vector<std::string> views_;
  CutoverReport report_;
};

}  // namespace

absl::StatusOr<CutoverReport> CutOver(const Options& options, const CutoverOptions& cutover,
                                      const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckOptions(options));
  ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
  return Cutover(options, cutover, servers).Run();
}

}  // namespace pgbarge::replicator
