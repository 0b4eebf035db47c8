#include "lib/replicator/setup/add_tables.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/extensions.h"
#include "lib/replicator/preflight/hosted.h"
#include "lib/replicator/preflight/new_tables.h"
#include "lib/replicator/preflight/options.h"
#include "lib/replicator/preflight/roles.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/dump.h"
#include "lib/tablesync/schema_plan.h"

namespace pgbarge::replicator {
namespace {

using source::PublishedTable;

class SchemaCopy {
 public:
  SchemaCopy(const Options& options, Servers& servers, const Preflight& preflight,
             const std::vector<catalog::Object>& source_objects, tablesync::Rehearsal rehearsal)
      : options_(options),
        servers_(servers),
        preflight_(preflight),
        rehearsal_(rehearsal),
        source_{.objects = source_objects} {}

  // Returns the statements that create `tables` on the target, after a dry run of them there.
  absl::StatusOr<std::vector<state::Step>> Plan(const std::set<Oid>& tables, Findings& findings) {
    RETURN_IF_ERROR(ReadRest());
    const tablesync::SchemaRequest request = Request(tables);
    const auto is_missing = [&](const catalog::Object& object) {
      return tables.contains(object.address.second) && object.kind == "table" &&
             !target_.objects.contains(object.Name());
    };
    if (!request.whole && absl::c_none_of(source_.objects, is_missing)) return VacuumSteps(tables);
    RETURN_IF_ERROR(Dump());
    tablesync::SchemaPlan plan = tablesync::PlanSchema(source_, target_, request);
    tablesync::CopyContext context =
        MakeCopyContext(options_, servers_, preflight_.plan.replication);
    context.target.tag.clear();  // A dry run must not look like a running replication.
    ASSIGN_OR_RETURN(const auto problems, tablesync::DryRun(context, plan, roles_sql_, rehearsal_));
    for (const auto& [index, problem] : problems) {
      state::Step& step = plan.steps[index];
      if (IsEventTrigger(step)) step.problem = problem;
      // The copy itself warns of the others, when it gives them up.
      if (IsEventTrigger(step) || rehearsal_ == tablesync::Rehearsal::kEverything)
        WarnOfStep(step, problem, findings);
    }
    if (request.whole && !plan.left_out.empty()) {
      findings.Warn("object_left_out", "schema",
                    "left out, for needing a table or an extension that is not selected: " +
                        ListSome(plan.left_out),
                    "Select those too, or do without.");
    }
    for (const std::string& name : plan.missing_tablespaces) {
      findings.Warn(
          "tablespace_missing", name,
          absl::StrFormat("the target has no tablespace \"%s\", so its default is used", name),
          "Create it there before the copy, if that matters.");
    }
    absl::c_copy(VacuumSteps(tables), std::back_inserter(plan.steps));
    return plan.steps;
  }

 private:
  absl::Status ReadRest() {
    if (target_.version != 0) return absl::OkStatus();
    pg::Connection& target = *servers_.target;
    ASSIGN_OR_RETURN(selection_, ReadSelection(*servers_.source, preflight_.plan.replication));
    ASSIGN_OR_RETURN(
        excluded_extensions_,
        FindExtensions(*servers_.source, preflight_.plan.replication.excluded_extensions));
    if (preflight_.plan.replication.roles) {
      Findings reported_already;
      ASSIGN_OR_RETURN(const RolePlan roles, PlanRoles(servers_, reported_already));
      roles_sql_ = roles.sql;
    }
    ASSIGN_OR_RETURN(source_.dependencies, catalog::ListDependencies(*servers_.source));
    ASSIGN_OR_RETURN(const std::vector<catalog::Object> objects, catalog::ListObjects(target));
    for (const catalog::Object& object : objects) target_.objects.insert(object.Name());
    ASSIGN_OR_RETURN(const pg::Result spaces,
                     target.Query("SELECT spcname FROM pg_tablespace", {}));
    target_.tablespaces = spaces.Texts();
    ASSIGN_OR_RETURN(const pg::Result roles, target.Query(R"(
        SELECT rolname, pg_has_role(oid, session_user, 'USAGE'), oid IN (
            SELECT grantee FROM pg_default_acl, aclexplode(defaclacl)
            WHERE grantee <> defaclrole AND pg_has_role(defaclrole, 'USAGE')
              AND pg_get_userbyid(grantee) <> current_user)
        FROM (SELECT oid, rolname FROM pg_roles UNION ALL SELECT 0, NULL) roles)",
                                                          {}));
    for (const pg::Row row : roles.rows()) {
      if (row.Bool(1) && !row.IsNull(0)) target_.peers.insert(row.Text(0));
      if (!row.Bool(2)) continue;
      target_.default_grantees.insert(row.IsNull(0) ? "PUBLIC" : pg::QuoteIdentifier(row.Text(0)));
    }
    target_.version = target.server_version();
    return absl::OkStatus();
  }

  // Runs pg_dump, once. It locks and reads all tables that it is not told to leave out, so the
  // unneeded ones are excluded.
  absl::Status Dump() {
    if (!dumped_) {
      std::vector<catalog::TableName> excluded;
      tablesync::SchemaRequest request = Request(preflight_.plan.to_copy);
      for (const auto& [oid, relation] : selection_.relations) request.unselected.insert(oid);
      for (const Oid oid : tablesync::UnneededTables(source_.dependencies, request)) {
        excluded.push_back(selection_.relations.at(oid).name);
      }
      dumped_ = [&] {
        ASSIGN_OR_RETURN(const std::string pg_dump,
                         tablesync::FindPgDump(options_.pg_dump, *servers_.source));
        ASSIGN_OR_RETURN(source_.entries, tablesync::DumpSchema(pg_dump, *servers_.source,
                                                                servers_.lc_monetary, excluded));
        ASSIGN_OR_RETURN(source_.code, catalog::FindCodeInDdl(*servers_.source));
        // Measuring waits for the lock on any index, and later tables are seldom large.
        if (preflight_.facts.is_set_up()) return absl::OkStatus();
        ASSIGN_OR_RETURN(source_.large_indexes, tablesync::ListLargeIndexes(*servers_.source));
        return absl::OkStatus();
      }();
    }
    return *dumped_;
  }

  tablesync::SchemaRequest Request(const std::set<Oid>& tables) const {
    const state::Replication& replication = preflight_.plan.replication;
    tablesync::SchemaRequest request = {
        .tables = replication.is_set_up() ? tables : selection_.selected,
        .excluded_extensions = excluded_extensions_,
        .whole = !replication.is_set_up(),
        .no_owner = replication.no_owner || options_.no_owner,
        .no_acl = replication.no_acl || options_.no_acl};
    std::set<Oid> replicated = tables;
    for (const auto& [oid, table] : preflight_.facts.known) replicated.insert(oid);
    const auto is_among = [](const std::set<Oid>& set) {
      return [&set](Oid oid) { return set.contains(oid); };
    };
    std::set<Oid> kept = selection_.WithAncestors(request.whole ? request.tables : replicated);
    // A table that is published through its root brings its partitions.
    for (const Oid oid : selection_.selected) {
      const std::set<Oid> family = selection_.WithAncestors({oid});
      if (!selection_.relations.contains(oid) || replication.owns_publication) continue;
      if (absl::c_any_of(family, is_among(tables))) request.tables.insert(oid);
      if (absl::c_any_of(family, is_among(replicated))) kept.insert(oid);
    }
    for (const auto& [oid, relation] : selection_.relations) {
      if (!kept.contains(oid)) request.unselected.insert(oid);
    }
    return request;
  }

  // Returns the steps that vacuum and analyze `tables`. A first start also covers their partitioned
  // roots, which autovacuum never analyzes.
  std::vector<state::Step> VacuumSteps(const std::set<Oid>& tables) const {
    std::vector<state::Step> steps;
    for (const PublishedTable& table : preflight_.plan.tables) {
      if (tables.contains(table.oid))
        steps.push_back(tablesync::VacuumStep(table.oid, table.name, false));
    }
    if (preflight_.facts.is_set_up()) return steps;
    for (const Oid oid : selection_.WithAncestors(tables)) {
      const auto root = selection_.relations.find(oid);
      if (root != selection_.relations.end() && root->second.is_partitioned &&
          root->second.parents.empty() && !tables.contains(oid)) {
        steps.push_back(tablesync::VacuumStep(oid, root->second.name, true));
      }
    }
    return steps;
  }

  const Options& options_;
  Servers& servers_;
  const Preflight& preflight_;
  tablesync::Rehearsal rehearsal_;
  std::set<catalog::Address> excluded_extensions_;
  std::string roles_sql_;
  Selection selection_;
  tablesync::SourceSchema source_;
  tablesync::TargetSchema target_;
  std::optional<absl::Status> dumped_;
};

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
    if (!preflight.facts.is_set_up() || created_tables.contains(object.table)) {
      baseline[object.Name()] = object.digest;
    } else if (added.tables.contains(object.table)) {
      baseline.erase(object.Name());
    }
  }
  return baseline;
}

absl::StatusOr<AddedTables> Plan(const Options& options, Servers& servers, Preflight& preflight,
                                 Findings& findings, tablesync::Rehearsal rehearsal) {
  AddedTables added;
  const bool is_first = !preflight.facts.is_set_up();
  ASSIGN_OR_RETURN(const auto objects, catalog::ListObjects(*servers.source));
  SchemaCopy schema(options, servers, preflight, objects, rehearsal);
  if (!preflight.plan.to_copy.empty() || (is_first && options.copy_data)) {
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
  if (is_first && options.copy_data && preflight.facts.start == Start::kFirst) {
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
  RETURN_IF_ERROR(state::AddTables(target, slot, added.tables));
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
