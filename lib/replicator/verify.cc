#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/mapping/source_names.h"
#include "lib/replicator/drift/partitions.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/preflight.h"
#include "lib/replicator/preflight/reselection.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/preflight/slot_reading.h"
#include "lib/replicator/preflight/start_checks.h"
#include "lib/replicator/run/compare_at_lsn.h"
#include "lib/replicator/run/replication_run.h"
#include "lib/replicator/unpublished/large_objects.h"
#include "lib/source/option_names.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

absl::StatusOr<std::set<Oid>> ChooseTables(const Options& options, pg::Connection& source,
                                           const std::optional<state::Replication>& replication) {
  ASSIGN_OR_RETURN(std::set<Oid> tables, ListTablesToCompare(source, replication));
  Findings findings;
  ASSIGN_OR_RETURN(tables, source::SelectTables(source, {options.tables, options.excluded_tables},
                                                tables, &findings));
  RETURN_IF_ERROR(findings.ToStatus());
  if (!tables.empty()) return tables;
  return Refusal("there is no table to compare", "Check --source, --slot and the selection.");
}

absl::StatusOr<Verdict> CompareWithParents(const Options& options, const VerifyOptions& verify,
                                           Servers& servers,
                                           const std::optional<state::Replication>& replication,
                                           const std::set<Oid>& tables, bool runs) {
  ASSIGN_OR_RETURN(Verdict verdict, CompareTables(options, verify, servers,
                                                  replication.value_or(state::Replication()),
                                                  tables, runs ? &*replication : nullptr));
  ASSIGN_OR_RETURN(
      const Selection selection,
      ReadSelection(*servers.source,
                    replication.value_or(state::Replication{.owns_publication = true})));
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   source::SelectTables(*servers.source, {options.tables, options.excluded_tables},
                                        selection.selected));
  RETURN_IF_ERROR(ComparePartitions(servers, replication.value_or(state::Replication()).mapping,
                                    tables, selected, verdict));
  if (!options.tables.empty()) return verdict;
  const state::Replication known = replication.value_or(state::Replication());
  Sessions sessions(servers, known);
  RETURN_IF_ERROR(CompareLargeObjects(sessions, verify.most_keys, verdict));
  return verdict;
}

absl::Status CheckCopied(pg::Connection& target, const std::string& slot,
                         const std::set<Oid>& tables) {
  ASSIGN_OR_RETURN(const state::Tables known, state::ListTables(target, slot));
  for (const auto& [oid, table] : known) {
    if (!table.pending || !tables.contains(oid)) continue;
    return Refusal(absl::StrFormat("table %s is not copied yet", table.name.ToString()),
                   "Let pgbarge replicate finish the copy.");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> AreChangesWaiting(const Options& options, Servers& servers,
                                       const state::Replication& replication) {
  ASSIGN_OR_RETURN(const auto progress, state::FindProgress(*servers.target, options.slot));
  if (!progress || replication.finished) return false;
  absl::StatusOr<bool> waiting =
      HasChangesWaiting(options, servers, replication, progress->position);
  if (waiting.ok() || absl::IsCancelled(waiting.status())) return waiting;
  LOG(WARNING) << "could not tell whether changes are waiting: " << FirstLine(waiting.status());
  return false;
}

absl::Status PrepareRepair(const Options& options, Servers& servers,
                           const state::Replication& replication, bool runs) {
  RETURN_IF_ERROR(CheckNotCutOver(servers, replication, "repair"));
  ASSIGN_OR_RETURN(auto publications, source::ListPublications(*servers.source));
  if (!publications[replication.publication].has_all_actions()) {
    return Refusal("cannot repair, as the publication leaves out some kinds of change",
                   "The target is then meant to differ. Correct its rows yourself.");
  }
  if (runs) return absl::OkStatus();
  // Here the patterns only narrow the comparison.
  Options remembered = options;
  remembered.tables = remembered.excluded_tables = "";
  Findings findings;
  RETURN_IF_ERROR(RunPreflight(remembered, servers, findings).status());
  RETURN_IF_ERROR(findings.ToStatus());
  // Changes that are only waiting are no differences. The wrong rows may well stop them.
  ASSIGN_OR_RETURN(const Lsn now, source::FlushedWalLsn(*servers.source));
  absl::Status drained = Drain(remembered, now, servers.source->stop());
  if (IsInterruption(drained)) return drained;
  LOG_IF(WARNING, !drained.ok()) << "repairing the target as it is: " << FirstLine(drained);
  pg::SessionId holder;
  RETURN_IF_ERROR(TakeOver(servers, options.slot, holder));
  return state::OpenSchema(*servers.target).status();
}

}  // namespace

absl::StatusOr<Verdict> Verify(const Options& options, const VerifyOptions& verify,
                               const std::stop_token& stop) {
  return source::InTermsOf(options, [&]() -> absl::StatusOr<Verdict> {
    RETURN_IF_ERROR(CheckOptions(options));
    ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
    RETURN_IF_ERROR(CheckDistinct(*servers.source, *servers.target));
    ASSIGN_OR_RETURN(const auto replication, state::FindReplication(*servers.target, options.slot));
    ASSIGN_OR_RETURN(const std::set<Oid> tables,
                     ChooseTables(options, *servers.source, replication));
    if (!replication) {
      if (verify.repair)
        return Refusal(NoReplication(options.slot),
                       "Give the same --target and --slot as to replicate.");
      LOG(INFO) << NoReplication(options.slot) << ", so the tables are compared as they are";
      return CompareWithParents(options, verify, servers, replication, tables, /*runs=*/false);
    }

    if (servers.identity.ok()) {
      RETURN_IF_ERROR(CheckSameSource(*servers.identity, *replication));
    }
    RETURN_IF_ERROR(mapping::LearnSourceNames(*servers.source, replication->mapping));
    RETURN_IF_ERROR(CheckCopied(*servers.target, options.slot, tables));
    ASSIGN_OR_RETURN(const bool runs, IsRunning(*servers.target, *replication));
    if (verify.repair) {
      RETURN_IF_ERROR(PrepareRepair(options, servers, *replication, runs));
    }
    ASSIGN_OR_RETURN(Verdict verdict,
                     CompareWithParents(options, verify, servers, replication, tables, runs));
    if (!verdict.position && !absl::c_all_of(verdict.tables, [](const TableVerdict& table) {
          return table.is_equal();
        })) {
      ASSIGN_OR_RETURN(verdict.changes_waiting, AreChangesWaiting(options, servers, *replication));
    }
    return verdict;
  });
}

}  // namespace pgbarge::replicator
