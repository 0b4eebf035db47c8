#include "lib/replicator/cutover/reverse.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"
#include "lib/replicator/cutover/inverse_mapping.h"
#include "lib/replicator/preflight/capture_checks.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/run/replication_run.h"
#include "lib/replicator/setup/dry_run.h"
#include "lib/replicator/setup/teardown.h"
#include "lib/replicator/unpublished/whole_tables.h"
#include "lib/state/copies.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {
namespace {

// Returns the patterns of `list` that match a table on `server`. One that matches nothing would be
// an error.
absl::StatusOr<std::string> MatchingPatterns(pg::Connection& server, const std::string& list) {
  ASSIGN_OR_RETURN(const std::vector<catalog::Pattern> patterns, catalog::ParsePatterns(list));
  std::string matching;
  for (const catalog::Pattern& pattern : patterns) {
    ASSIGN_OR_RETURN(const std::set<Oid> matches, catalog::Match(server, pattern));
    if (!matches.empty()) matching += pattern.text + ",";
  }
  return matching;
}

// Returns --tables for the reverse replication. It has patterns and not names, so that tables and
// partitions that are created on the new source are selected as they would have been on the old
// one.
absl::StatusOr<std::string> IncludedPatterns(Servers& servers,
                                             const state::Replication& replication) {
  std::string list = replication.tables;
  if (!replication.owns_publication) {
    for (const source::PublishedObject& member : replication.members) {
      const std::pair<std::string, std::string> kind_and_name =
          absl::StrSplit(member.name, absl::MaxSplits(' ', 1));
      list += kind_and_name.second + (kind_and_name.first == "schema" ? ".*," : ",");
    }
  }
  return MatchingPatterns(*servers.target, list);
}

Options Swapped(Options options, const Servers& servers) {
  options.source = std::exchange(options.target, servers.source->options().connection_string);
  options.primary.clear();
  options.renamed_schemas = options.renamed_tables = options.row_filters =
      options.excluded_columns = options.excluded_table_data = options.shared_by = {};
  return options;
}

absl::StatusOr<Options> ReverseOptions(const Options& forward, Servers& servers,
                                       const Preflight& preflight) {
  const state::Replication& replication = preflight.plan.replication;
  Options options = Swapped(forward, servers);
  options.publication = options.slot;
  options.create_publication = true;
  options.copy_data = false;
  options.no_owner = replication.no_owner;
  options.no_acl = replication.no_acl;
  options.ddl = ToOption(replication.ddl);
  ASSIGN_OR_RETURN(const pg::Result changed, servers.target->Query(R"(
      SELECT FROM pgbarge.identities WHERE slot = $1 LIMIT 1)",
                                                                   {forward.slot}));
  // With capture, a table may have been created without a key, and has FULL only on the source.
  if (!changed.empty() || replication.is_captured()) options.keyless = Keyless::kFull;

  ASSIGN_OR_RETURN(options.tables, IncludedPatterns(servers, replication));
  ASSIGN_OR_RETURN(options.excluded_tables,
                   MatchingPatterns(*servers.target, replication.excluded_tables));
  RETURN_IF_ERROR(InvertMapping(*servers.source, preflight.plan, options));
  // Of the tables that the target has now, exclude those that were not replicated.
  ASSIGN_OR_RETURN(const auto on_source, source::ListUserTables(*servers.source));
  ASSIGN_OR_RETURN(const std::set<Oid> published,
                   source::ListPublishedOids(*servers.source, replication.publication));
  std::set<catalog::TableName> replicated;
  for (const source::UserTable& table : on_source) {
    if (published.contains(table.oid))
      replicated.insert(preflight.plan.replication.mapping.TargetTable(table.name));
  }
  ASSIGN_OR_RETURN(const auto on_target, source::ListUserTables(*servers.target));
  ASSIGN_OR_RETURN(const std::set<Oid> selected,
                   source::SelectTables(*servers.target, {options.tables, options.excluded_tables},
                                        source::OidsOf(on_target)));
  for (const source::UserTable& table : on_target) {
    if (selected.contains(table.oid) && !replicated.contains(table.name)) {
      options.excluded_tables += table.name.Quoted() + ",";
    }
  }
  return options;
}

absl::Status CheckNoReplicaTriggers(pg::Connection& source, const Preflight& preflight,
                                    Findings& findings) {
  ASSIGN_OR_RETURN(const auto tables,
                   catalog::DescribeTables(source, NamesOf(preflight.plan.tables)));
  for (const auto& [name, table] : tables) {
    if (!table.has_replica_triggers) continue;
    findings.Warn(
        "replica_trigger", name.Unquoted(),
        absl::StrFormat("table %s on the source has a trigger or rule that would fire on "
                        "the changes that come back, and repeat what it did on the target",
                        name.ToString()),
        "Make it an ordinary one there, with ALTER TABLE ... ENABLE TRIGGER or RULE.");
  }
  return absl::OkStatus();
}

absl::Status AddObstacles(const Options& options, const std::stop_token& stop, Findings& findings) {
  ASSIGN_OR_RETURN(std::vector<Finding> obstacles,
                   DryRunStart(options, /*jobs_will_stop=*/true, stop));
  for (Finding& obstacle : obstacles) {
    if (obstacle.severity != Severity::kBlocker) continue;
    obstacle.message.insert(0,
                            "for the reverse replication, where source and target are swapped: ");
    findings.Add(obstacle);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckReverse(const Options& forward, Servers& servers, const Preflight& preflight,
                          Findings& findings) {
  ASSIGN_OR_RETURN(const auto earlier, state::FindReplication(*servers.source, forward.slot));
  ASSIGN_OR_RETURN(const auto slot, source::FindSlot(*servers.target, forward.slot));
  // Slot names are cluster-wide. If both databases are in one cluster, the target sees the forward
  // slot.
  const bool shares_slot = AreOneCluster(*servers.source, *servers.target);
  if (earlier || (slot && !shares_slot)) {
    findings.Block(
        "slot_unusable", forward.slot,
        Refusal(absl::StrFormat("slot \"%s\" is taken for the reverse replication", forward.slot),
                "If that is left from an earlier replication, run pgbarge drop with "
                "--source and --target swapped."));
    return absl::OkStatus();
  }
  absl::StatusOr<Options> options = ReverseOptions(forward, servers, preflight);
  if (IsInterruption(options.status())) return options.status();
  findings.Block("not_reversible", forward.slot, options.status());
  if (!options.ok()) return absl::OkStatus();
  if (slot) options->slot = "pgbarge_way_back";
  RETURN_IF_ERROR(AddObstacles(*options, servers.source->stop(), findings));
  return CheckNoReplicaTriggers(*servers.source, preflight, findings);
}

absl::StatusOr<bool> IsReversed(const Options& forward, Servers& servers) {
  ASSIGN_OR_RETURN(const auto reverse, state::FindReplication(*servers.source, forward.slot));
  return reverse && reverse->is_set_up();
}

absl::Status CheckStillReversed(const Options& forward, Servers& servers, Findings& findings) {
  Options options = Swapped(forward, servers);
  options.publication = options.tables = options.excluded_tables = "";
  return AddObstacles(options, servers.source->stop(), findings);
}

absl::Status Reverse(const Options& forward, Servers& servers, const Preflight& preflight) {
  state::Replication replication = preflight.plan.replication;
  if (!std::exchange(replication.finished, true)) {
    RETURN_IF_ERROR(state::InTransaction(
        *servers.target, [&] { return state::SaveReplication(*servers.target, replication); }));
  }
  RETURN_IF_ERROR(DropFinishedSlot(servers, forward.slot));
  ASSIGN_OR_RETURN(const bool is_reversed, IsReversed(forward, servers));
  if (is_reversed) return absl::OkStatus();
  LOG(INFO) << "this direction is finished, so nothing may write to the source any more; setting "
               "up the reverse replication";
  ASSIGN_OR_RETURN(const Options options, ReverseOptions(forward, servers, preflight));
  // A slot from an interrupted attempt would send back what the user has fixed since.
  RETURN_IF_ERROR(UndoSetUp(options, {}, servers.source->stop()));
  RETURN_IF_ERROR(Drain(options, Lsn(), servers.source->stop()));
  // The old server's unlogged tables have just been copied, so a rollback may replace their rows.
  ASSIGN_OR_RETURN(const state::Copies sent,
                   state::ListCopies(*servers.target, forward.slot, catalog::kPgClass));
  ASSIGN_OR_RETURN(const auto tables, ListWholeTables(*servers.source, replication));
  ASSIGN_OR_RETURN(
      const auto on_target,
      catalog::DescribeTables(
          *servers.target, replication.mapping.TargetTables(Collect(tables, &WholeTable::name))));
  state::Copies copies;
  for (const WholeTable& table : tables) {
    const auto there = on_target.find(replication.mapping.TargetTable(table.name));
    if (sent.contains(table.oid) && there != on_target.end()) copies[there->second.oid] = {};
  }
  return state::SaveCopies(*servers.source, forward.slot, catalog::kPgClass, copies);
}

}  // namespace pgbarge::replicator
