#include "lib/replicator/setup/schema_copy.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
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
#include "lib/replicator/setup/add_tables.h"
#include "lib/replicator/setup/shapes.h"
#include "lib/tablesync/ddl_runner.h"
#include "lib/tablesync/dump.h"
#include "lib/tablesync/mapped_schema.h"
#include "lib/tablesync/schema_plan.h"

namespace pgbarge::replicator {

absl::StatusOr<std::vector<state::Step>> SchemaCopy::Plan(const std::set<Oid>& tables,
                                                          Findings& findings) {
  RETURN_IF_ERROR(ReadRest());
  const tablesync::SchemaRequest request = Request(tables);
  const auto is_missing = [&](const catalog::Object& object) {
    return tables.contains(object.address.second) && object.kind == "table" &&
           !target_.objects.contains(object.Name());
  };
  if (!request.whole && absl::c_none_of(source_.objects, is_missing)) return VacuumSteps(tables);
  RETURN_IF_ERROR(Dump());
  tablesync::SchemaPlan plan = tablesync::PlanSchema(source_, target_, request);
  tablesync::CopyContext context = MakeCopyContext(options_, servers_, replication_);
  context.target.tag.clear();  // A dry run must not look like a running replication.
  ASSIGN_OR_RETURN(
      const auto problems,
      tablesync::DryRun(context, plan,
                        roles_sql_ + absl::StrJoin(Collect(new_schemas_, &state::Step::sql), ""),
                        rehearsal_));
  for (const auto& [index, problem] : problems) {
    state::Step& step = plan.steps[index];
    if (IsEventTrigger(step)) step.problem = problem;
    // The copy itself warns of the others, when it gives them up.
    if (IsEventTrigger(step) || rehearsal_ == tablesync::Rehearsal::kEverything)
      WarnOfStep(step, problem, findings);
  }
  if (request.whole && !plan.left_out.empty()) {
    findings.Warn("object_left_out", "schema",
                  "left out, for needing a table, a column or an extension that is not selected: " +
                      ListSome(plan.left_out),
                  "Select those too, or do without.");
  }
  for (const std::string& name : plan.missing_tablespaces) {
    findings.Warn(
        "tablespace_missing", name,
        absl::StrFormat("the target has no tablespace \"%s\", so its default is used", name),
        "Create it there before the copy, if that matters.");
  }
  plan.steps.insert(plan.steps.begin(), new_schemas_.begin(), new_schemas_.end());
  absl::c_copy(VacuumSteps(tables), std::back_inserter(plan.steps));
  return plan.steps;
}

absl::Status SchemaCopy::ReadRest() {
  if (target_.version != 0) return absl::OkStatus();
  pg::Connection& target = *servers_.target;
  ASSIGN_OR_RETURN(selection_, ReadSelection(*servers_.source, replication_));
  ASSIGN_OR_RETURN(excluded_extensions_,
                   FindExtensions(*servers_.source, replication_.excluded_extensions));
  if (replication_.roles) {
    Findings reported_already;
    ASSIGN_OR_RETURN(const RolePlan roles, PlanRoles(servers_, reported_already));
    roles_sql_ = roles.sql;
  }
  ASSIGN_OR_RETURN(source_.dependencies, catalog::ListDependencies(*servers_.source));
  ASSIGN_OR_RETURN(const std::vector<catalog::Object> objects, catalog::ListObjects(target));
  for (const catalog::Object& object : objects) target_.objects.insert(object.Name());
  ASSIGN_OR_RETURN(const pg::Result spaces, target.Query("SELECT spcname FROM pg_tablespace", {}));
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
  return ReadShapes();
}

// A table that the target has keeps its shape there. It needs none of its parents on the source,
// and gets no partitions if it has its own.
absl::Status SchemaCopy::ReadShapes() {
  ASSIGN_OR_RETURN(hidden_, source::ListHiddenObjects(*servers_.source, preflight_.plan.tables));
  ASSIGN_OR_RETURN(new_schemas_, PlanNewSchemas(servers_, replication_));
  ASSIGN_OR_RETURN(
      const std::set<Oid> roots,
      FindRootsWithOwnPartitions(servers_, replication_, selection_, preflight_.plan.tables));
  std::erase_if(selection_.selected, [&](Oid oid) { return selection_.IsBelow(oid, roots); });
  for (const catalog::Object& object : source_.objects) {
    if (object.kind != "table" || !target_.objects.contains(object.Name()) ||
        !selection_.relations.contains(object.table))
      continue;
    std::erase_if(selection_.relations.at(object.table).parents, [&](Oid parent) {
      if (selection_.selected.contains(parent)) return false;
      auto [edge, end] = source_.dependencies.equal_range(object.address);
      while (edge != end)
        edge = edge->second == catalog::TableAddress(parent) ? source_.dependencies.erase(edge)
                                                             : std::next(edge);
      return true;
    });
  }
  return absl::OkStatus();
}

// Runs pg_dump, once. It locks and reads all tables that it is not told to leave out, so the
// unneeded ones are excluded.
absl::Status SchemaCopy::Dump() {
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
      if (preflight_.plan.copies_data) {
        ASSIGN_OR_RETURN(source_.large_indexes, tablesync::ListLargeIndexes(*servers_.source));
      }
      tablesync::MapSchema(replication_.mapping, hidden_, source_);
      return absl::OkStatus();
    }();
  }
  return *dumped_;
}

tablesync::SchemaRequest SchemaCopy::Request(const std::set<Oid>& tables) const {
  tablesync::SchemaRequest request = {
      .tables = preflight_.plan.copies_data ? selection_.selected : tables,
      .excluded_extensions = excluded_extensions_,
      .whole = preflight_.plan.copies_data,
      .no_owner = replication_.no_owner || options_.no_owner,
      .no_acl = replication_.no_acl || options_.no_acl};
  for (const source::HiddenObject& object : hidden_) {
    if (object.column == 0) request.hidden.emplace(object.catalog, object.oid);
  }
  std::set<Oid> replicated = replication_.resyncs ? source::OidsOf(preflight_.plan.tables) : tables;
  for (const auto& [oid, table] : preflight_.facts.known) replicated.insert(oid);
  const auto is_among = [](const std::set<Oid>& set) {
    return [&set](Oid oid) { return set.contains(oid); };
  };
  std::set<Oid> kept = selection_.WithAncestors(request.whole ? request.tables : replicated);
  // A table that is published through its root brings its partitions.
  for (const Oid oid : selection_.selected) {
    const std::set<Oid> family = selection_.WithAncestors({oid});
    if (!selection_.relations.contains(oid) || replication_.owns_publication) continue;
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
std::vector<state::Step> SchemaCopy::VacuumSteps(const std::set<Oid>& tables) const {
  std::vector<state::Step> steps;
  for (const source::PublishedTable& table : preflight_.plan.tables) {
    if (tables.contains(table.oid))
      steps.push_back(
          tablesync::VacuumStep(table.oid, replication_.mapping.TargetTable(table.name), false));
  }
  if (!preflight_.plan.copies_data) return steps;
  for (const Oid oid : selection_.WithAncestors(tables)) {
    const auto root = selection_.relations.find(oid);
    if (root != selection_.relations.end() && root->second.is_partitioned &&
        root->second.parents.empty() && !tables.contains(oid)) {
      steps.push_back(
          tablesync::VacuumStep(oid, replication_.mapping.TargetTable(root->second.name), true));
    }
  }
  return steps;
}

}  // namespace pgbarge::replicator
