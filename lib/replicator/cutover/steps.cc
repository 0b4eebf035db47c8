#include "lib/replicator/cutover/steps.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/mapping/source_names.h"
#include "lib/replicator/cutover/blockers.h"
#include "lib/replicator/cutover/fence.h"
#include "lib/replicator/cutover/reverse.h"
#include "lib/replicator/cutover/waivers.h"
#include "lib/replicator/drift/schema_changes.h"
#include "lib/replicator/drift/status_checks.h"
#include "lib/replicator/preflight/cron_jobs.h"
#include "lib/replicator/preflight/database_properties.h"
#include "lib/replicator/preflight/roles.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/run/compare_at_lsn.h"
#include "lib/replicator/setup/add_tables.h"
#include "lib/replicator/unpublished/large_objects.h"
#include "lib/replicator/unpublished/materialized_views.h"
#include "lib/state/conflicts.h"
#include "lib/state/schema.h"

namespace pgbarge::replicator {

absl::Status CutoverSteps::ReadStatus() {
  findings_ = {};
  return Store(RunStatusChecks(options_, servers_, findings_), preflight_);
}

bool CutoverSteps::MayAwaitRecords() const {
  return preflight_.plan.replication.is_captured() && !findings_.HasBlocker() && IsBlocked() &&
         absl::c_none_of(preflight_.facts.known,
                         [](const auto& entry) { return entry.second.pending; });
}

absl::Status CutoverSteps::CheckNotReplicated() {
  ASSIGN_OR_RETURN(const Selection selection, ReadSelection(source_, preflight_.plan.replication));
  relations_ = selection.relations;
  RETURN_IF_ERROR(CheckUnambiguous(cutover_.accept_missing, relations_));
  std::set<Oid> unselected = source::OidsOf(preflight_.plan.publication.unpublished);
  for (const auto& [oid, relation] : selection.relations) {
    if (!selection.selected.contains(oid)) unselected.insert(oid);
  }
  CheckNotThinned(preflight_.plan.replication, findings_);
  RETURN_IF_ERROR(CheckWhereWritesGo(servers_, findings_));
  RETURN_IF_ERROR(CheckLargeObjects(servers_, preflight_.plan.replication, findings_));
  ASSIGN_OR_RETURN(whole_tables_, ListWholeTables(source_, preflight_.plan.replication));
  std::erase_if(whole_tables_, [&](const WholeTable& table) {
    const Finding unsent = table.NotSent(
        table.obstacle.empty() ? "--accept-missing says so" : table.obstacle, table.fix);
    if (table.obstacle.empty() && !IsAccepted(unsent, {}, cutover_.accept_missing)) return false;
    if (table.bytes > 0) findings_.Add(unsent);
    return true;
  });
  RETURN_IF_ERROR(CompareDatabaseProperties(servers_, preflight_.plan.replication, findings_));
  ASSIGN_OR_RETURN(moves_jobs_, CheckJobs(servers_, preflight_, findings_));
  // A grant takes a transaction ID, which a new slot in the same cluster would wait for.
  const bool may_grant = !cutover_.reverse || !AreOneCluster(source_, target_);
  RETURN_IF_ERROR(CheckCanFence(source_, TablesToFence(), may_grant, findings_));
  ASSIGN_OR_RETURN(const auto hidden, source::ListHiddenObjects(source_, preflight_.plan.tables));
  unselected.merge(CollectSet(hidden, [](const source::HiddenObject& object) {
    return object.column == 0 ? object.oid : 0;
  }));
  if (!hidden.empty()) unselected.erase(0);
  ASSIGN_OR_RETURN(
      sequences_, Sequences::Pair(source_, target_, preflight_.plan.replication.mapping, unselected,
                                  findings_));
  ASSIGN_OR_RETURN(values_, sequences_.ReadSource(source_));
  return absl::OkStatus();
}

absl::Status CutoverSteps::CheckFirst() {
  RETURN_IF_ERROR(CheckNotReplicated());
  ASSIGN_OR_RETURN(views_,
                   ListViewsToRefresh(servers_, preflight_.plan.replication.mapping, Views::kAll));
  if (!cutover_.refresh && !views_.empty()) {
    findings_.Warn("view_not_refreshed", "materialized views",
                   "these materialized views are stale: " + ListSome(views_),
                   "Run REFRESH MATERIALIZED VIEW on each, in that order.");
    views_.clear();
  }
  return cutover_.reverse ? CheckReverse(options_, servers_, preflight_, findings_)
                          : absl::OkStatus();
}

absl::Status CutoverSteps::CompareAlteredTables(bool as_of_one_lsn) {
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
  std::erase_if(to_compare, [&](Oid oid) {
    return compared_.contains(oid) && compared_.at(oid) == signatures_[oid];
  });
  for (const Oid oid : to_compare) compared_[oid] = signatures_[oid];
  return Compare(to_compare,
                 "pgbarge verify names them. They were left by DDL, or by changes that were "
                 "passed over, which table pgbarge.conflicts lists.",
                 as_of_one_lsn);
}

absl::Status CutoverSteps::Compare(std::set<Oid> tables, absl::string_view hint,
                                   bool as_of_one_lsn) {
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
                   CompareTables(options_, {.most_keys = 0}, servers_, preflight_.plan.replication,
                                 tables, as_of_one_lsn ? &preflight_.plan.replication : nullptr));
  for (const TableVerdict& table : verdict.tables) {
    if (table.is_equal()) continue;
    Finding finding = difference(table.name);
    if (!table.problem.empty()) finding.fix = "It could not be compared: " + table.problem;
    lasting_findings_.Add(finding);
  }
  return absl::OkStatus();
}

absl::Status CutoverSteps::CarryRolesAndSettings() {
  if (preflight_.plan.replication.roles) {
    RETURN_IF_ERROR(CreateRoles(servers_));
  }
  return CarrySettings(servers_, preflight_.plan.replication,
                       [&](const Finding& setting) {
                         return !IsAccepted(setting, {}, cutover_.accept_missing);
                       })
      .status();
}

absl::Status CutoverSteps::Refresh() {
  report_.materialized_views = views_.size();
  if (cutover_.dry_run) return absl::OkStatus();
  const absl::Status status = RefreshViews(servers_, views_);
  return IsInterruption(status)
             ? status
             : WithHint(
                   status,
                   "Remove the cause, or pass --refresh=false and refresh the views yourself.");
}

absl::Status CutoverSteps::SendUnpublished(Sending sending) {
  unsent_ = {};
  if (sending == Sending::kSend) {
    RETURN_IF_ERROR(state::OpenSchema(target_).status());
  }
  ASSIGN_OR_RETURN(const uint64_t objects, SendLargeObjects(sessions_, sending, unsent_));
  // A table that was empty at the last look may not be any more.
  for (WholeTable& table : whole_tables_) table.bytes = std::max<uint64_t>(table.bytes, 1);
  ASSIGN_OR_RETURN(const uint64_t tables,
                   SendWholeTables(sessions_, whole_tables_, sending, unsent_));
  report_.large_objects += objects;
  report_.whole_tables = std::max(report_.whole_tables, tables);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<state::Step>> CutoverSteps::ListLastSteps() {
  ASSIGN_OR_RETURN(std::vector<state::Step> steps, state::ListSteps(target_, options_.slot));
  std::erase_if(steps, [](const state::Step& step) {
    return step.stage < state::Stage::kCutover || !step.problem.empty();
  });
  if (steps.empty()) return steps;
  // Leaves out the steps for what the source has dropped since.
  ASSIGN_OR_RETURN(const auto objects,
                   mapping::ListSourceObjects(source_, preflight_.plan.replication.mapping));
  const std::set<std::string> names = CollectSet(objects, &catalog::Object::Name);
  std::erase_if(steps, [&](const state::Step& step) {
    const bool is_of_source = step.stage == state::Stage::kCutover
                                  ? preflight_.facts.baseline.contains(step.object)
                                  : absl::StartsWith(step.object, "domain constraint ");
    return is_of_source && !names.contains(step.object);
  });
  return steps;
}

tablesync::CopyContext CutoverSteps::StepContext() const {
  tablesync::CopyContext context = MakeCopyContext(options_, servers_, preflight_.plan.replication);
  // The end of a replication terminates the sessions that have its tag.
  context.target.tag.clear();
  return context;
}

std::vector<source::PublishedTable> CutoverSteps::TablesToFence() const {
  std::vector<source::PublishedTable> tables = preflight_.plan.tables;
  for (const WholeTable& table : whole_tables_) {
    if (table.is_owned) tables.push_back({.name = table.name, .oid = table.oid});
  }
  return tables;
}

absl::Status CutoverSteps::LiftTargetsFence(pg::Connection& target) const {
  std::vector<source::PublishedTable> tables = TablesToFence();
  for (source::PublishedTable& table : tables)
    table.name = preflight_.plan.replication.mapping.TargetTable(table.name);
  return LiftFence(target, tables);
}

absl::StatusOr<std::map<Oid, std::string>> CutoverSteps::ReadSignatures() {
  return catalog::ReadSignatures(source_,
                                 Collect(preflight_.plan.tables, &source::PublishedTable::oid));
}

absl::Status CutoverSteps::BlockAsBehind(Lsn wanted) {
  ASSIGN_OR_RETURN(const auto progress, state::FindProgress(target_, options_.slot));
  findings_.Block(
      "not_caught_up", options_.slot,
      Refusal(absl::StrFormat("the target did not catch up within %s, and is %s of WAL behind",
                              absl::FormatDuration(cutover_.timeout),
                              FormatByteSize(source::BytesBetween(
                                  progress ? progress->position : wanted, wanted))),
              "Let pgbarge replicate run until pgbarge status shows no lag, or raise --timeout."));
  return absl::OkStatus();
}

pg::ConnectOptions CutoverSteps::OptionsOf(const pg::Connection& server) {
  pg::ConnectOptions options = server.options();
  options.client_encoding = server.Setting("client_encoding");
  return options;
}

Findings CutoverSteps::FindingsUnderCutoverRules() const {
  std::vector<Finding> all = findings_.Sorted();
  absl::c_copy(lasting_findings_.Sorted(), std::back_inserter(all));
  absl::c_copy(unsent_.Sorted(), std::back_inserter(all));
  return ApplyCutoverRules(all, cutover_.accept_missing);
}

}  // namespace pgbarge::replicator
