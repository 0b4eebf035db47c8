#include "lib/base/status.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "lib/base/collect.h"
#include "lib/base/wait.h"
#include "lib/pg/sessions.h"
#include "lib/replicator/drift/status_checks.h"
#include "lib/replicator/migration.h"
#include "lib/replicator/preflight/capture_checks.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/run/initial_copy.h"
#include "lib/source/option_names.h"
#include "lib/source/resume_checks.h"
#include "lib/source/slot_health.h"
#include "lib/source/slot_lock.h"
#include "lib/state/conflicts.h"

namespace pgbarge::replicator {
namespace {

absl::StatusOr<std::vector<TableProgress>> ReadTables(pg::Connection& target,
                                                      const Preflight& preflight) {
  // pgbarge.tables counts rows only once their COPY has committed, so the running COPY commands are
  // added.
  ASSIGN_OR_RETURN(const pg::Result under_way, target.Query(R"(
      SELECT nspname, relname, sum(tuples_processed), sum(bytes_processed)
      FROM pg_stat_progress_copy JOIN pg_class c ON c.oid = relid
      JOIN pg_namespace n ON n.oid = relnamespace
      WHERE datname = current_database() AND command = 'COPY FROM' GROUP BY 1, 2)",
                                                            {}));
  std::map<catalog::TableName, tablesync::CopyProgress::Table> tables;
  // If the source cannot say which tables are published now, all recorded tables are listed.
  for (const auto& [oid, known] : preflight.facts.known) {
    if (preflight.plan.tables.empty() || known.pending) {
      tables[known.name] = {.is_done = !known.pending, .counts = known.counts};
    }
  }
  for (const source::PublishedTable& table : preflight.plan.tables) {
    if (AwaitsCopy(preflight.facts, preflight.plan, table.oid)) continue;
    const auto known = preflight.facts.known.find(table.oid);
    tables[table.name] = {.is_done = true};
    if (known != preflight.facts.known.end()) tables[table.name].counts = known->second.counts;
  }
  std::map<catalog::TableName, catalog::TableName> source_names;
  for (const auto& [name, table] : tables)
    source_names[preflight.plan.replication.mapping.TargetTable(name)] = name;
  for (const pg::Row row : under_way.rows()) {
    const auto table = tables.find(source_names[{row.Text(0), row.Text(1)}]);
    if (table == tables.end() || table->second.is_done) continue;
    table->second.is_begun = true;
    table->second.counts.rows += row.Int(2);
    table->second.counts.bytes += row.Int(3);
  }
  for (auto& [name, table] : tables) table.name = name.Unquoted();
  return Collect(tables, [](const auto& entry) { return ToProgress(entry.second); });
}

Phase PhaseOf(const Preflight& preflight, const StatusReport& report) {
  if (preflight.facts.start == Start::kFinished) return Phase::kFinished;
  if (!preflight.facts.is_set_up()) return Phase::kSettingUp;
  if (absl::c_any_of(preflight.facts.known, [](const auto& entry) {
        return entry.second.pending || entry.second.request != state::Request::kNone;
      })) {
    return Phase::kCopying;
  }
  return report.steps_left > 0 ? Phase::kIndexing : Phase::kReplicating;
}

absl::StatusOr<source::SlotLsns> InspectSlot(Servers& servers, const std::string& slot,
                                             StatusReport& report, Findings& findings) {
  ASSIGN_OR_RETURN(source::SlotLsns lsns, source::ReadSlotLsns(servers.slot_server(), slot));
  report.retained_wal_bytes = source::BytesBetween(lsns.restart, lsns.current_wal);
  report.safe_wal_bytes = lsns.safe_wal_size;
  source::CheckSafeWalSize(slot, lsns, findings);
  ASSIGN_OR_RETURN(report.survives_promotion,
                   source::CheckFailover(servers.slot_server(), slot, findings));
  if (servers.standby) {
    ASSIGN_OR_RETURN(const source::WalEnd end, source::ReadWalEnd(*servers.source));
    lsns.current_wal = end.lsn;
  }
  return lsns;
}

std::vector<Finding> ShownByStatus(const Findings& findings) {
  std::vector<Finding> shown = findings.Sorted();
  std::erase_if(shown, [](const Finding& finding) {
    return finding.severity == Severity::kNote || !KindOf(finding).is_shown_by_status;
  });
  return shown;
}

// While the target is down, the slot fills the source's disk.
absl::StatusOr<StatusReport> InspectWithoutTarget(Servers& servers, const std::string& name) {
  ASSIGN_OR_RETURN(const auto slot, source::FindSlot(servers.slot_server(), name));
  if (!slot || !slot->in_this_database) return servers.target.status();
  StatusReport report = {.position = slot->confirmed, .knows_target = false};
  Findings findings;
  findings.Block("unreachable", "target", servers.target.status());
  findings.Block("slot_invalidated", name, source::CheckNotInvalidated(name, *slot));
  if (!slot->invalidated) {
    ASSIGN_OR_RETURN(const source::SlotLsns lsns, InspectSlot(servers, name, report, findings));
    report.lag_bytes = source::BytesBetween(lsns.confirmed, lsns.current_wal);
  }
  report.findings = ShownByStatus(findings);
  return report;
}

absl::Status MeasureLag(Servers& servers, const std::string& slot, StatusReport& report,
                        Findings& findings) {
  ASSIGN_OR_RETURN(const source::SlotLsns lsns, InspectSlot(servers, slot, report, findings));
  // After a time without writes, the target's state looks old although little is missing. So a
  // running replication gets a moment to catch up before that counts as lag.
  const absl::Time deadline = MonotonicNow() + absl::Seconds(1.5);
  while (true) {
    ASSIGN_OR_RETURN(const auto progress, state::FindProgress(*servers.target, slot));
    if (!progress) return absl::OkStatus();
    report.position = progress->position;
    report.lag_bytes = source::BytesBetween(progress->position, lsns.current_wal);
    report.lag = std::max(absl::Now() - progress->as_of, absl::ZeroDuration());
    if (report.lag_bytes == 0) report.lag = absl::ZeroDuration();
    if (report.lag < absl::Seconds(3) || !report.running || report.phase != Phase::kReplicating ||
        MonotonicNow() > deadline) {
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(100), servers.target->stop()));
  }
}

}  // namespace

absl::StatusOr<StatusReport> Inspect(const Options& options, const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<StatusReport> {
    RETURN_IF_ERROR(CheckOptions(options));
    Servers servers = Connect(options, stop);
    RETURN_IF_ERROR(CheckStop(stop));
    if (!servers.target.ok() && servers.source.ok())
      return InspectWithoutTarget(servers, options.slot);
    Findings findings;
    ASSIGN_OR_RETURN(const Preflight preflight, RunStatusChecks(options, servers, findings));
    pg::Connection& target = *servers.target;

    StatusReport report;
    ASSIGN_OR_RETURN(report.running, IsRunning(target, preflight.plan.replication));
    if (!report.running) {
      ASSIGN_OR_RETURN(const int waiting,
                       pg::FindTaggedSession(target, ReconnectingTag(options.slot)));
      report.reconnecting = waiting != 0;
      report.stopped_at = preflight.plan.replication.stopped_at;
      if (report.reconnecting || report.stopped_at)
        report.stop_reason = preflight.plan.replication.stop_reason;
    }
    report.ddl = ToOption(preflight.plan.replication.ddl);
    report.is_captured =
        preflight.plan.replication.is_captured() && preflight.facts.capture.has_triggers;
    ASSIGN_OR_RETURN(report.tables, ReadTables(target, preflight));
    ASSIGN_OR_RETURN(const auto steps, state::ListSteps(target, options.slot));
    report.steps_left = absl::c_count_if(steps, IsLeftOfCopy);
    report.phase = PhaseOf(preflight, report);
    ASSIGN_OR_RETURN(report.conflicts, state::CountConflicts(target, options.slot));
    if (preflight.facts.progress) report.position = preflight.facts.progress->position;
    if (preflight.facts.slot && preflight.facts.slot->in_this_database &&
        !preflight.facts.slot->invalidated) {
      RETURN_IF_ERROR(MeasureLag(servers, options.slot, report, findings));
    }

    report.findings = ShownByStatus(findings);
    return report;
  });
}

bool NeedsAttention(const Finding& finding) {
  return finding.severity == Severity::kBlocker || finding.name == "slot_near_limit" ||
         KindOf(finding).at_cutover != AtCutover::kPasses;
}

}  // namespace pgbarge::replicator
