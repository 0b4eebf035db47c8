#include "lib/replicator/setup/add_tables.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/mapping/source_names.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/extensions.h"
#include "lib/replicator/preflight/hosted.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/roles.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/setup/schema_copy.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/dump.h"
#include "lib/tablesync/schema_plan.h"

namespace pgbarge::replicator {
namespace {

using source::PublishedTable;

// Plans the schema of the tables to copy. If the target rejects it, that blocks a first start. A
// later start leaves out each table that is rejected on its own.
absl::StatusOr<std::vector<state::Step>> PlanCopySteps(SchemaCopy& schema, Preflight& preflight,
                                                       Findings& findings) {
  absl::StatusOr<std::vector<state::Step>> steps = schema.Plan(preflight.plan.to_copy, findings);
  if (steps.ok() || IsInterruption(steps.status())) return steps;
  if (!preflight.facts.is_set_up()) {
    findings.Block("schema_rejected", "schema", steps.status());
    return std::vector<state::Step>();
  }
  for (const PublishedTable& table : std::vector(preflight.plan.tables)) {
    if (!preflight.plan.to_copy.contains(table.oid)) continue;
    const absl::Status alone = schema.Plan({table.oid}, findings).status();
    if (IsInterruption(alone)) return alone;
    Findings reason;
    reason.Block("schema_rejected", "schema", alone);
    if (!alone.ok()) LeaveOut(table, reason.Sorted().front(), preflight.plan, findings);
  }
  if (preflight.plan.to_copy.empty()) return std::vector<state::Step>();
  return schema.Plan(preflight.plan.to_copy, findings);
}

// Returns the baseline to record. A table that is added later and that the target already had gets
// no entries, so whatever differs in it is reported as schema drift.
state::Baseline NewBaseline(const Preflight& preflight, const AddedTables& added,
                            const std::vector<catalog::Object>& objects) {
  std::set<std::string> created;
  for (const state::Step& step : added.steps) {
    if (step.stage == state::Stage::kSchema) created.insert(step.object);
  }
  std::set<Oid> created_tables;
  for (const catalog::Object& object : objects) {
    if (object.kind == "table" && created.contains(object.Name()))
      created_tables.insert(object.table);
  }
  state::Baseline baseline = preflight.facts.baseline;
  for (const catalog::Object& object : objects) {
    if ((!preflight.facts.is_set_up() && !preflight.plan.replication.resyncs) ||
        created_tables.contains(object.table)) {
      baseline[object.Name()] = object.digest;
    } else if (preflight.plan.to_copy.contains(object.table)) {
      baseline.erase(object.Name());
    }
  }
  return baseline;
}

absl::StatusOr<AddedTables> Plan(const Options& options, Servers& servers, Preflight& preflight,
                                 Findings& findings, tablesync::Rehearsal rehearsal) {
  AddedTables added;
  const bool is_first = !preflight.facts.is_set_up();
  ASSIGN_OR_RETURN(const auto objects,
                   mapping::ListSourceObjects(*servers.source, preflight.plan.replication.mapping));
  SchemaCopy schema(options, servers, preflight, objects, rehearsal);
  if (!preflight.plan.to_copy.empty() || preflight.plan.copies_data) {
    ASSIGN_OR_RETURN(added.steps, PlanCopySteps(schema, preflight, findings));
  }
  for (const PublishedTable& table : preflight.plan.tables) {
    const bool is_copied = preflight.plan.to_copy.contains(table.oid);
    if (!is_copied && !is_first) continue;
    added.tables[table.oid] = {.name = table.name,
                               .pending = is_copied,
                               .replaces = preflight.plan.to_replace.contains(table.oid)};
  }
  ASSIGN_OR_RETURN(auto storage,
                   catalog::ReadSignatures(
                       *servers.source, Collect(added.tables, &state::Tables::value_type::first)));
  for (auto& [oid, table] : added.tables) table.storage = storage[oid];
  added.baseline = NewBaseline(preflight, added, objects);
  return added;
}

}  // namespace

void WarnOfStep(const state::Step& step, const std::string& problem, Findings& findings) {
  if (step.sql.empty()) {
    return findings.Warn("step_given_up", step.object, problem,
                         "Fix the rows, and run ALTER TABLE ... VALIDATE CONSTRAINT.");
  }
  findings.Warn(IsEventTrigger(step) ? "event_trigger_missing" : "step_given_up", step.object,
                problem,
                absl::StrCat(IsEventTrigger(step) ? "Before the cutover, have a superuser"
                                                  : "Remove the cause, and",
                             " run on the target: ", tablesync::ShownSql(step)));
}

absl::StatusOr<AddedTables> PlanAddedTables(const Options& options, Servers& servers,
                                            Preflight& preflight, Findings& findings,
                                            tablesync::Rehearsal rehearsal) {
  const bool is_first = !preflight.facts.is_set_up();
  if (preflight.plan.copies_data && preflight.facts.start == Start::kFirst) {
    const state::Replication& replication = preflight.plan.replication;
    RETURN_IF_ERROR(CheckRoles(servers, replication, findings));
    RETURN_IF_ERROR(CheckCanInstallExtensions(servers, replication.excluded_extensions,
                                              preflight.plan.to_copy, findings));
    AdaptFixes(servers, findings);
    findings.Block("pg_dump_missing", "pg_dump",
                   tablesync::FindPgDump(options.pg_dump, *servers.source).status());
  }
  if (findings.HasBlocker() || (!is_first && preflight.plan.to_copy.empty())) return AddedTables();
  absl::StatusOr<AddedTables> added = Plan(options, servers, preflight, findings, rehearsal);
  // If a lock on the source is in the way, the new tables are postponed so that the others need not
  // wait. That is not possible if the new ones are already published.
  if (is_first || !pg::LostLockWait(added.status()) ||
      !absl::c_includes(source::OidsOf(preflight.plan.publication.to_publish),
                        preflight.plan.to_copy)) {
    return added;
  }
  LOG(WARNING) << "new tables are added later, as a table is locked on the source";
  LeaveOutNewTables(preflight.plan);
  preflight.plan.has_postponed = true;
  return AddedTables();
}

absl::Status RecordAddedTables(pg::Connection& target, const AddedTables& added, const Facts& facts,
                               StartPlan& plan) {
  if (!added.baseline) return absl::OkStatus();
  const std::string& slot = plan.replication.slot;
  // A copy replaces what the target had of a dropped table of the same name.
  const auto names = CollectSet(added.tables, [](const auto& entry) { return entry.second.name; });
  const std::set<Oid> published = source::OidsOf(plan.tables);
  std::vector<Oid> replaced;
  for (const auto& [oid, table] : facts.known) {
    if (added.tables.contains(oid) || (names.contains(table.name) && !published.contains(oid))) {
      replaced.push_back(oid);
    }
  }
  std::erase_if(plan.replication.members, [&](const source::PublishedObject& member) {
    return absl::c_linear_search(replaced, member.object_oid);
  });
  RETURN_IF_ERROR(state::DeleteTables(target, slot, replaced));
  RETURN_IF_ERROR(state::AddTables(target, slot, added.tables, plan.replication.mapping));
  RETURN_IF_ERROR(state::AddSteps(target, slot, added.steps));
  ASSIGN_OR_RETURN(const state::Tables known, state::ListTables(target, slot));
  std::vector<Oid> uncopied;
  for (const auto& [oid, table] : added.tables) {
    if (!table.pending) uncopied.push_back(known.at(oid).target_oid);
  }
  RETURN_IF_ERROR(state::RecordTargetStorage(target, slot, uncopied));
  return state::SaveBaseline(target, slot, *added.baseline);
}

tablesync::CopyContext MakeCopyContext(const Options& options, const Servers& servers,
                                       const state::Replication& replication) {
  tablesync::CopyContext context = {.slot = options.slot,
                                    .source = SourceOptions(options, servers.source->stop()),
                                    .target = TargetOptions(options, servers.source->stop()),
                                    .connections = static_cast<size_t>(Jobs(options))};
  context.mapping = replication.mapping;
  context.source.client_encoding = context.target.client_encoding =
      servers.source->Setting("client_encoding");
  context.source.setup_sql = MoneySettingSql(servers);
  context.target.setup_sql = ExpressionSettingsSql(servers);
  context.source.tag = source::ReaderTag(options.slot);
  context.target.tag = WriterTag(replication);
  return context;
}

}  // namespace pgbarge::replicator
