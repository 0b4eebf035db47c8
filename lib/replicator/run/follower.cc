#include "lib/replicator/run/follower.h"

#include "absl/algorithm/container.h"
#include "glog/logging.h"
#include "lib/apply/applier.h"
#include "lib/apply/error_messages.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/catalog/table_signature.h"
#include "lib/cdc/large_row.h"
#include "lib/cdc/stream_session.h"
#include "lib/ddl/carrier.h"
#include "lib/pg/error.h"
#include "lib/pg/origin.h"
#include "lib/replicator/preflight/schema_hints.h"
#include "lib/replicator/preflight/slot_reading.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/run/apply_loop.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/source/slot_lock.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kPostponedTableDelay = absl::Seconds(10);

apply::OnConflict ForApply(OnConflict on_conflict) {
  if (on_conflict == OnConflict::kSkip) return apply::OnConflict::kSkip;
  return on_conflict == OnConflict::kOverwrite ? apply::OnConflict::kOverwrite
                                               : apply::OnConflict::kStop;
}

source::PublicationMonitor::Options MonitorOptions(const SessionStart& start,
                                                   const Servers& servers) {
  const StartPlan& plan = start.preflight.plan;
  source::PublicationMonitor::Options options = {
      .publication = KnownPublicationOf(plan.replication),
      .wording = TargetWording(plan.replication.slot),
      .selection = plan.request.selection,
      .seen_tables = start.tables,
      .has_slot_on_standby = servers.standby.has_value(),
      .survey = start.survey};
  const std::set<Oid> replicated = source::OidsOf(plan.tables);
  for (const source::UserTable& table : plan.publication.unpublished) {
    if (table.identity != source::UserTable::Identity::kUsable && !replicated.contains(table.oid)) {
      options.awaiting_key.insert(table.oid);
    }
  }
  return options;
}

// The target rejects a row. DDL that it has not followed may be the cause, or wrong rows that such
// DDL has left. Returns `rejection` with the SQL to repeat, or Outdated() once the table is to be
// copied again.
absl::Status LookForSchemaChange(const absl::Status& rejection, Servers& servers,
                                 const state::Replication& replication,
                                 const apply::SyncFilter& filter, TableSync& sync) {
  const Oid oid = apply::RejectedTable(rejection);
  const state::TableRecord* known = filter.Find(oid);
  if (known == nullptr || !apply::StoppedAtLsn(rejection) || !pg::IsAboutAValue(rejection))
    return rejection;
  bool is_in_doubt = known->stale;
  if (!replication.is_captured()) {
    ASSIGN_OR_RETURN(const std::string sql, FindDdlToRepeat(*servers.source, *servers.target, oid,
                                                            *known, replication.mapping));
    if (!sql.empty() && !absl::IsAlreadyExists(rejection)) {
      return WithHint(rejection, "If the source's schema has changed, run on the target: " + sql);
    }
    ASSIGN_OR_RETURN(const auto survey,
                     source::SurveyTables(*servers.source, replication.publication_oid));
    is_in_doubt = survey->tables.contains(oid) && !known->storage.empty() &&
                  catalog::WasAltered(known->storage, survey->tables.at(oid).signature);
  }
  if (!is_in_doubt || replication.ddl == state::Ddl::kOff || !absl::IsAlreadyExists(rejection) ||
      !sync.CopyAgain(oid).ok()) {
    return rejection;
  }
  return Outdated("a change conflicts with the rows of a stale table");
}

}  // namespace

Follower::Follower(const Options& options, Servers& servers, const SessionStart& start,
                   RunState& run, std::unique_ptr<cdc::Prefetch> prefetch)
    : options_(options),
      servers_(servers),
      start_(start),
      run_(run),
      pause_lock_(*servers.target, options.slot),
      prefetch_(std::move(prefetch)) {}

// Capture's publication can be read only from its start on.
absl::Status Follower::Until(Lsn end, bool is_catching_up) {
  const state::Replication& replication = start_.preflight.plan.replication;
  if (replication.is_captured() && run_.position < replication.capture_lsn &&
      replication.capture_lsn < end) {
    RETURN_IF_ERROR(Stream(replication.capture_lsn, false, /*is_catching_up=*/true));
  }
  return Stream(end, false, is_catching_up);
}

absl::Status Follower::WithTableSync(bool ends_when_synced) {
  const state::Replication& replication = start_.preflight.plan.replication;
  if (replication.is_captured() && run_.position < replication.capture_lsn) {
    RETURN_IF_ERROR(Stream(replication.capture_lsn, false, /*is_catching_up=*/true));
  }
  return Stream(std::nullopt, ends_when_synced, /*is_catching_up=*/ends_when_synced);
}

absl::Status Follower::Stream(std::optional<Lsn> end, bool ends_when_synced, bool is_catching_up) {
  const auto& [facts, plan] = start_.preflight;
  const state::Replication& replication = plan.replication;
  pg::Connection& target = *servers_.target;
  const std::stop_token& stop = target.stop();
  if (std::exchange(has_streamed_, true)) {
    RETURN_IF_ERROR(
        source::WaitForSlot(servers_.slot_server(), options_.slot, /*is_ours=*/false).status());
  }
  ASSIGN_OR_RETURN(cdc::StreamOptions stream,
                   StreamOptions(options_, servers_, replication, run_.position));
  ASSIGN_OR_RETURN(const RowCopy copy, PlanRowCopy(options_, servers_, plan, run_.progress));
  tablesync::CopyContext steps = MakeCopyContext(options_, servers_, replication);
  steps.copy_progress = copy.context.copy_progress;
  const std::string usual_encoding = target.Setting("client_encoding");
  RETURN_IF_ERROR(UseEncoding(servers_, stream.encoding));
  if (const std::string sql = ExpressionSettingsSql(servers_); !sql.empty()) {
    RETURN_IF_ERROR(target.Run(sql));
  }
  state::Skips skips;
  state::Tables tables;
  std::vector<state::WriterProgress> writers_ahead;
  RETURN_IF_ERROR(pg::Overlap(
      {&target},
      {[&] { return pg::UseOrigin(target); },
       [&] { return Store(state::ReadSkips(target, options_.slot), skips); },
       [&] { return Store(state::ListTables(target, options_.slot), tables); },
       [&] { return Store(state::FindWritersAhead(target, options_.slot), writers_ahead); }}));
  if (!replication.is_captured()) {
    for (const source::PublishedTable& table : plan.tables) tables.try_emplace(table.oid);
  }
  apply::SyncFilter filter(tables, start_.lsn, facts.job_tables, replication.capture_table);
  stream.binary = start_.binary;
  stream.end = end;
  stream.idle_flush_interval = ApplyLoop::kIdleFlushInterval;
  stream.spilled_bytes = &run_.progress.spilled_bytes();
  LOG(INFO) << (is_catching_up ? "catching up" : "replicating") << " slot \"" << options_.slot
            << "\" from " << run_.position
            << (end > run_.position ? " up to " + end->ToString() : "");

  const apply::Policy policy = {options_.slot, ForApply(options_.on_conflict), options_.row_by_row,
                                replication.mapping};
  const ddl::Policy ddl_policy = {servers_.source->server_version(), target.server_version(),
                                  replication.no_owner, replication.no_acl, replication.mapping};
  pg::SharedConnection source(*servers_.source);
  std::optional<source::PublicationMonitor> monitor(std::in_place, source,
                                                    MonitorOptions(start_, servers_));
  TableSync sync({{options_, replication, copy, steps, policy, start_.binary, stop},
                  ddl_policy,
                  source,
                  target,
                  filter,
                  run_.have_new_walsender});
  TableWatch watch({replication, source, target, filter, *monitor, sync, start_.adds_tables},
                   start_.adds_tables && replication.is_captured()
                       ? source::OidsOf(plan.publication.unpublished)
                       : std::set<Oid>());
  ddl::Carrier carrier(source, target, filter,
                       {options_.slot, ddl_policy, copy.options.has_all_actions,
                        [&](const auto& changed) { return sync.Interrupt(changed); }});
  apply::Applier applier(
      source, target,
      {.policy = policy,
       .position = run_.position,
       .skips = std::move(skips),
       .writers_ahead = std::move(writers_ahead),
       .binary = start_.binary,
       .memory_limit = options_.memory_limit,
       .writers = static_cast<size_t>(options_.writers),
       .read_ahead = {static_cast<size_t>(options_.readers), copy.context.target},
       .schema_changes = &carrier},
      filter, run_.stats);
  RETURN_IF_ERROR(pause_lock_.Poll());
  run_.progress.SetPhase(Phase::kReplicating);
  ApplyLoop::Goal goal = {.end = end, .ends_when_synced = ends_when_synced};
  if (!end && !ends_when_synced && !replication.is_captured()) {
    goal.retry_tables =
        plan.has_postponed ? MonotonicNow() + kPostponedTableDelay : absl::InfiniteFuture();
  }
  ApplyLoop apply_loop(
      {applier, run_.stats, pause_lock_, *monitor, watch, sync, run_.progress, stop}, goal);
  cdc::SessionState session = {.prefetch = std::move(prefetch_)};
  const absl::Status status = cdc::StreamSession(stream, session, apply_loop, stop);
  run_.position = applier.position();
  run_.progress.spilled_bytes() = 0;
  run_.progress.SetApplied(run_.position, absl::InfinitePast(), run_.stats);
  if (!status.ok() && !apply_loop.is_synced()) {
    monitor.reset();
    return run_.errors.JudgeStream(LookForSchemaChange(status, servers_, replication, filter, sync),
                                   run_.position,
                                   [&] { return cdc::DescribeLargeRow(stream, stop); });
  }
  // A stream can stop short of its end LSN, and the next one confirms the LSN that it starts at.
  if (applier.durable() < applier.position()) {
    RETURN_IF_ERROR(state::FlushProgress(target, options_.slot));
  }
  RETURN_IF_ERROR(EndSessionAt(monitor->Poll()));
  monitor.reset();
  ASSIGN_OR_RETURN(has_tables_waiting_, watch.awaits_tables(run_.position) ? true : sync.HasWork());
  return UseEncoding(servers_, usual_encoding);
}

}  // namespace pgbarge::replicator
