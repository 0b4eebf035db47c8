#include "cmd/pgbarge/progress/metrics.h"

#include <memory>

#include "absl/algorithm/container.h"
#include "cmd/pgbarge/progress/metrics_server.h"
#include "cmd/pgbarge/progress/view.h"
#include "lib/base/status.h"
#include "lib/replicator/migration.h"

namespace pgbarge::cli {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using replicator::Phase;
using replicator::Progress;

MetricFamily Phases(Phase current) {
  MetricFamily family = {"pgbarge_phase", "1 for the current phase.", MetricType::Gauge};
  for (const Phase phase : {Phase::kSettingUp, Phase::kCopying, Phase::kIndexing,
                            Phase::kReplicating, Phase::kFinished}) {
    family.metric.push_back(
        {.label = {{"phase", PhaseName(phase)}}, .gauge = {phase == current ? 1.0 : 0.0}});
  }
  return family;
}

std::vector<MetricFamily> Families(const Progress& now,
                                   const std::vector<replicator::Finding>& findings) {
  Metrics metrics = {
      Gauge("pgbarge_lag_bytes", "WAL of the source that is not yet applied.", now.lag_bytes),
      Gauge("pgbarge_lag_seconds", "The age of the source's state that the target shows.",
            now.lag_bytes ? absl::ToDoubleSeconds(now.lag) : std::nan("")),
      Gauge("pgbarge_connected", "0 while waiting to connect.", now.connected),
      Phases(now.phase),
      Counter("pgbarge_rows_total", "Row changes applied.", now.changes),
      Counter("pgbarge_transactions_total", "Source transactions applied.", now.transactions),
      Counter("pgbarge_batches_total", "Transactions committed on the target.", now.batches),
      Counter("pgbarge_fallbacks_total", "Batched writes that were repeated more carefully.",
              now.fallbacks),
      Counter("pgbarge_schema_changes_total", "Commands of the source that were carried.",
              now.schema_changes),
      Counter("pgbarge_conflicts_total", "Conflicts passed over or overwritten.", now.conflicts),
      Counter("pgbarge_reconnects_total", "Attempts to go on after losing a server.",
              now.reconnects),
      Gauge("pgbarge_spill_bytes", "Buffered changes on disk.", now.spill_bytes),
      Gauge("pgbarge_copy_tables", "Tables in the current or last copy.", now.tables),
      Gauge("pgbarge_copy_tables_done", "Those that are copied.", now.tables_copied),
      Gauge("pgbarge_copy_ratio", "The part of the copy that is done, by size.", now.copy_fraction),
      Gauge("pgbarge_copy_rows", "Rows copied.", now.copied_rows),
      Gauge("pgbarge_copy_bytes", "Bytes copied, as sent.", now.copied_bytes),
      Gauge("pgbarge_copy_steps", "Statements that create the schema and indexes.", now.steps),
      Gauge("pgbarge_copy_steps_done", "Those that have run.", now.steps_done)};
  absl::c_move(SlotMetrics(now.retained_wal_bytes, now.safe_wal_bytes, findings,
                           absl::c_count_if(findings, replicator::NeedsAttention)),
               std::back_inserter(metrics));
  return metrics;
}

}  // namespace

absl::StatusOr<UpdateMetrics> ServeReplicateMetrics(const std::string& address,
                                                    const std::string& slot) {
  const auto progress = std::make_shared<Latest<Progress>>();
  const auto findings = std::make_shared<Latest<std::vector<replicator::Finding>>>();
  RETURN_IF_ERROR(ServeMetrics(address, {"slot", slot},
                               [=] { return Families(progress->Get(), findings->Get()); }));
  return UpdateMetrics{[=](const auto& now) { progress->Set(now); },
                       [=](const auto& now) { findings->Set(now); }};
}

}  // namespace pgbarge::cli
