#include "lib/replicator/run/sync_job.h"

#include "glog/logging.h"
#include "lib/apply/applier.h"
#include "lib/base/byte_size.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/origin.h"
#include "lib/pg/quote.h"
#include "lib/replicator/run/compare_at_lsn.h"
#include "lib/source/slots.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/outdated_ddl.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kJobPollInterval = absl::Milliseconds(10);

// A job has this much memory for its queue, and half as much for each of its buffers.
uint64_t JobMemory(const Options& options) { return std::min(options.memory_limit / 32, 8 * kMiB); }

tablesync::CopyContext WithStop(tablesync::CopyContext context, const std::stop_token& stop) {
  context.source.stop = context.target.stop = stop;
  return context;
}

// Builds the indexes that the source's dump has planned for tables that are new.
absl::Status RunStepsOf(const tablesync::CopyContext& context, const std::set<Oid>& tables) {
  ASSIGN_OR_RETURN(pg::Connection target, context.ConnectToTarget(context.target.stop));
  ASSIGN_OR_RETURN(std::vector<state::Step> steps, state::ListSteps(target, context.slot));
  if (steps.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(tablesync::FollowRenames(target, context.slot, steps));
  ASSIGN_OR_RETURN(const state::Tables known, state::ListTables(target, context.slot));
  // A new partitioned parent has no rows to copy, and its indexes go with its partitions'.
  std::erase_if(steps, [&](const state::Step& step) {
    return step.table == 0 || (known.contains(step.table) && !tables.contains(step.table));
  });
  return tablesync::RunSteps(context, steps, state::Stage::kKeys, state::Stage::kVacuum);
}

}  // namespace

absl::StatusOr<std::unique_ptr<SyncJob>> SyncJob::StartCopy(const SyncSettings& settings,
                                                            std::set<Oid> tables, bool only_waits) {
  const Options& options = settings.options;
  ASSIGN_OR_RETURN(spool::Spool spool,
                   spool::Spool::Open(JobMemory(options), options.spill_directory,
                                      options.spill_limit.value_or(spool::kNoLimit)));
  std::unique_ptr<SyncJob> job(new SyncJob(settings, std::move(tables)));
  job->deferred_ = std::make_unique<DeferredChanges>(std::move(spool), job->tables_);
  job->Start([job = job.get(), only_waits](const std::stop_token& stop) {
    return job->Copy(only_waits, stop);
  });
  return job;
}

std::unique_ptr<SyncJob> SyncJob::StartComparison(const SyncSettings& settings,
                                                  std::set<Oid> tables) {
  std::unique_ptr<SyncJob> job(new SyncJob(settings, std::move(tables)));
  job->Start([job = job.get()](const std::stop_token& stop) { return job->Compare(stop); });
  return job;
}

void SyncJob::Start(std::function<absl::Status(const std::stop_token&)> work) {
  thread_ = std::jthread([this, work = std::move(work)](const std::stop_token& cancel) {
    std::stop_source stop;
    const std::stop_callback on_cancel(cancel, [&] { stop.request_stop(); });
    const std::stop_callback on_stop(settings_.stop, [&] { stop.request_stop(); });
    lock_watch_ = std::jthread([&](const std::stop_token& done) {
      absl::StatusOr<std::set<Oid>> tables = WaitForBlockedCommand(done);
      if (!tables.ok()) return;
      blocked_ = *std::move(tables);
      stop.request_stop();
    });
    status_ = work(stop.get_token());
    lock_watch_ = {};
    // A schema change that is still to be applied may be the cause, and will cancel this job.
    if (!status_.ok() && !IsInterruption(status_) && !is_finishing_) {
      WaitForApplyOfNow(stop.get_token()).IgnoreError();
    }
    is_ready_ = true;
  });
}

// The application's queries would queue behind such a command for as long as a table is read.
absl::StatusOr<std::set<Oid>> SyncJob::WaitForBlockedCommand(const std::stop_token& stop) const {
  constexpr absl::Duration kInterval = absl::Milliseconds(200);
  RETURN_IF_ERROR(Sleep(kInterval, stop));
  ASSIGN_OR_RETURN(pg::Connection source,
                   pg::Connection::Open(settings_.copy.context.source, stop));
  while (true) {
    ASSIGN_OR_RETURN(const pg::Result blocked, source.Query(R"(
        SELECT ours FROM pg_locks l, unnest(relation || ARRAY(SELECT pg_partition_ancestors(relation)::oid)) ours
        WHERE NOT granted AND mode = 'AccessExclusiveLock' AND ours = ANY ($1)
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND pg_blocking_pids(l.pid) && ARRAY(
              SELECT pid FROM pg_stat_activity WHERE application_name = current_setting('application_name')))",
                                                            {pg::ArrayLiteral(tables_)}));
    if (!blocked.empty())
      return CollectSet(blocked.rows(), [](pg::Row row) { return row.ObjectId(0); });
    RETURN_IF_ERROR(Sleep(kInterval, stop));
  }
}

absl::StatusOr<SyncJob::Result> SyncJob::Finish() {
  is_finishing_ = true;
  thread_.join();
  RETURN_IF_ERROR(status_);
  return std::move(result_);
}

absl::Status SyncJob::WaitForApply(Lsn position, const std::stop_token& stop) const {
  while (applied_ < position.value() && !is_finishing_) {
    RETURN_IF_ERROR(Sleep(kJobPollInterval, stop));
  }
  return absl::OkStatus();
}

absl::Status SyncJob::WaitForApplyOfNow(const std::stop_token& stop) const {
  ASSIGN_OR_RETURN(pg::Connection source,
                   pg::Connection::Open(settings_.copy.context.source, stop));
  ASSIGN_OR_RETURN(const Lsn now, source::CurrentWalLsn(source));
  return WaitForApply(now, stop);
}

absl::Status SyncJob::Copy(bool only_waits, const std::stop_token& stop) {
  const tablesync::CopyContext context = WithStop(settings_.copy.context, stop);
  std::set<Oid> loaded;
  Lsn position;
  {
    ASSIGN_OR_RETURN(source::Snapshot snapshot,
                     source::TakeSnapshotWithPosition(context.source, stop));
    position = snapshot.position;
    RETURN_IF_ERROR(WaitForApply(position, stop));
    if (only_waits) return Outdated("the source's release needs a new walsender for a new table");
    ASSIGN_OR_RETURN(loaded,
                     tablesync::LoadTables(context, settings_.copy.options, snapshot, tables_));
  }
  lock_watch_ = {};
  RETURN_IF_ERROR(RunStepsOf(WithStop(settings_.steps, stop), loaded));
  // The source prints an enum's labels as they are now, whatever the snapshot. The record of a
  // rename during the load must have had the chance to cancel this job.
  RETURN_IF_ERROR(WaitForApplyOfNow(stop));
  return CatchUp(context, loaded, position);
}

absl::Status SyncJob::CatchUp(const tablesync::CopyContext& context, const std::set<Oid>& loaded,
                              Lsn snapshot) {
  const std::stop_token& stop = context.target.stop;
  ASSIGN_OR_RETURN(pg::Connection source, pg::Connection::Open(context.source));
  ASSIGN_OR_RETURN(pg::Connection target, pg::Connection::Open(context.target));
  RETURN_IF_ERROR(apply::ConfigureApplySession(target));
  RETURN_IF_ERROR(pg::UseOrigin(target));
  ASSIGN_OR_RETURN(state::Tables tables, state::ListTables(target, context.slot));
  std::set<Oid> not_loaded = tables_;
  for (const Oid oid : loaded) {
    not_loaded.erase(oid);
    tables[oid].pending = false;
    tables[oid].snapshot = snapshot;
  }
  const apply::SyncFilter filter(tables, snapshot, not_loaded, settings_.replication.capture_table);
  pg::SharedConnection shared_source(source);
  apply::BatchWriter writer(shared_source, target, filter,
                            {.policy = settings_.policy,
                             .binary = settings_.binary,
                             .buffer_bytes = JobMemory(settings_.options) / 2});
  uint64_t uncommitted = 0;
  const auto commit = [&] {
    RETURN_IF_ERROR(writer.Drain());
    RETURN_IF_ERROR(writer.SendCommit({}, /*is_durable=*/true, [](const apply::Stats&) {}));
    RETURN_IF_ERROR(writer.FreeConnection());
    uncommitted = 0;
    return writer.Restart(apply::BatchWriter::Mode::kCareful);
  };
  RETURN_IF_ERROR(writer.Restart(apply::BatchWriter::Mode::kCareful));
  while (true) {
    const bool is_last = is_finishing_;
    ASSIGN_OR_RETURN(
        const uint64_t bytes, deferred_->Take([&](const cdc::Changes& changes, Lsn lsn) {
          RETURN_IF_ERROR(writer.Add(changes, lsn));
          uncommitted += changes.byte_size();
          return uncommitted > 8 * kMiB || writer.locks().is_spent() ? commit() : absl::OkStatus();
        }));
    if (uncommitted > 0) {
      RETURN_IF_ERROR(commit());
    }
    if (is_last) break;
    if (bytes < kMiB) is_ready_ = true;
    RETURN_IF_ERROR(Sleep(kJobPollInterval, stop));
  }
  std::string finish;
  for (const Oid oid : loaded) finish += state::CopySql(context.slot, oid).Finish(Lsn(applied_));
  return target.Run(finish);
}

absl::Status SyncJob::Compare(const std::stop_token& stop) {
  const Options& options = settings_.options;
  ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
  ASSIGN_OR_RETURN(result_.signatures,
                   catalog::ReadSignatures(*servers.source, {tables_.begin(), tables_.end()}));
  ASSIGN_OR_RETURN(auto replication, state::FindReplication(*servers.target, options.slot));
  if (!replication) return absl::UnavailableError("the replication has just been dropped");
  replication->mapping = settings_.replication.mapping;  // That one knows the source's names.
  // Apply is paused while the comparison's snapshot waits for the source's open transactions. So
  // another snapshot first waits out the long ones, and the pause is given little time.
  for (Backoff limits(absl::Seconds(2), absl::Seconds(60));;) {
    RETURN_IF_ERROR(source::TakeSnapshotWithPosition(SourceOptions(options, stop), stop).status());
    absl::StatusOr<Verdict> verdict =
        CompareTables(options, {.most_keys = 0, .timeout = limits.Next()}, servers, *replication,
                      tables_, &*replication);
    if (absl::IsDeadlineExceeded(verdict.status())) continue;
    RETURN_IF_ERROR(verdict.status());
    result_.unequal = std::move(verdict->tables);
    std::erase_if(result_.unequal, [](const TableVerdict& table) { return table.is_equal(); });
    return result_.unequal.empty() ? absl::OkStatus() : WaitForApplyOfNow(stop);
  }
}

}  // namespace pgbarge::replicator
