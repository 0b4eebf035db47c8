#include "lib/replicator/drift/schema_changes.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/capture/capture.h"
#include "lib/catalog/table_signature.h"
#include "lib/ddl/mapped_records.h"
#include "lib/ddl/merge.h"
#include "lib/mapping/source_names.h"
#include "lib/mapping/target_sql.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/setup/shapes.h"

namespace pgbarge::replicator {
namespace {

// `mapping` is the replication's for the source, and none for the target.
absl::StatusOr<Schema> ReadSchema(pg::Connection& server, const std::vector<Oid>& tables,
                                  Depth depth, const mapping::TableMapping& mapping,
                                  bool with_definitions) {
  Schema schema = {.major_version = server.server_version() / 10000};
  ASSIGN_OR_RETURN(schema.signatures, catalog::ReadSignatures(server, tables));
  if (depth == Depth::kRewrittenTables) return schema;
  ASSIGN_OR_RETURN(std::vector<catalog::Object> objects,
                   mapping::ListSourceObjects(server, mapping, with_definitions));
  for (catalog::Object& object : objects) {
    std::erase(object.definition, '"');
    schema.objects[object.Name()] = object;
  }
  return schema;
}

// The target lacks what column lists hide by the user's choice. Should it have any of that, it is
// its own.
absl::Status ForgetHidden(pg::Connection& server, const StartPlan& plan, Schema& source,
                          Schema& target) {
  ASSIGN_OR_RETURN(const auto hidden, source::ListHiddenObjects(server, plan.tables));
  const auto identities = CollectSet(hidden, [&](const source::HiddenObject& object) {
    return mapping::TargetSql(plan.replication.mapping, object.identity);
  });
  for (Schema* schema : {&source, &target}) {
    std::erase_if(schema->objects,
                  [&](const auto& entry) { return identities.contains(entry.second.identity); });
  }
  return absl::OkStatus();
}

absl::StatusOr<TableSets> ReadTableSets(Servers& servers, const StartPlan& plan) {
  ASSIGN_OR_RETURN(Selection selection, ReadSelection(*servers.source, plan.replication));
  ASSIGN_OR_RETURN(const std::set<Oid> roots,
                   FindRootsWithOwnPartitions(servers, plan.replication, selection, plan.tables));
  std::erase_if(selection.selected, [&](Oid oid) { return selection.IsBelow(oid, roots); });
  const std::set<Oid> relevant = selection.WithAncestors(selection.selected);
  TableSets tables = {.ignored = source::OidsOf(plan.publication.unpublished)};
  tables.ignored.insert(plan.to_copy.begin(), plan.to_copy.end());
  tables.ignored.merge(source::OidsOf(plan.to_announce));
  for (const auto& [oid, relation] : selection.relations) {
    if (!relevant.contains(oid)) tables.ignored.insert(oid);
  }
  for (const source::PublishedObject& member : plan.replication.members) {
    if (!selection.relations[member.object_oid].is_partitioned)
      tables.listed.insert(member.object_oid);
  }
  return tables;
}

// An object that still differs after all its records were applied does so by the user's choice.
absl::Status ExcuseCarried(Servers& servers, const state::Replication& replication,
                           std::vector<SchemaChange>& changes) {
  using enum SchemaChange::Kind;
  for (SchemaChange& change : changes) {
    if (change.kind != kAdded && change.kind != kAltered) continue;
    absl::string_view name = change.name;
    for (const char* prefix : {"privileges on ", "owner of "}) absl::ConsumePrefix(&name, prefix);
    ASSIGN_OR_RETURN(const auto stored,
                     state::FindObjects(*servers.target, replication.slot, {},
                                        {std::string(name), absl::StrCat("table ", name)}));
    if (stored.empty() || stored[0].is_owed) continue;
    ASSIGN_OR_RETURN(const ddl::Json description, capture::ParseJson(stored[0].description));
    ASSIGN_OR_RETURN(const ddl::Json now,
                     ddl::DescribeForTarget(*servers.source, replication.mapping, description));
    if (ddl::IsUpToDate(description, now)) change.kind = kNeverAlike;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<SchemaChange>> FindSchemaChanges(Servers& servers,
                                                            const Preflight& preflight,
                                                            const std::vector<state::Step>& steps,
                                                            Depth depth) {
  const state::Baseline& baseline = preflight.facts.baseline;
  const auto source_oids = Collect(preflight.facts.known, &state::Tables::value_type::first);
  const auto target_oids =
      Collect(preflight.facts.known, [](const auto& entry) { return entry.second.target_oid; });
  const mapping::TableMapping& mapping = preflight.plan.replication.mapping;
  ASSIGN_OR_RETURN(Schema source,
                   ReadSchema(*servers.source, source_oids, depth, mapping, mapping.reshapes()));
  ASSIGN_OR_RETURN(Schema target,
                   ReadSchema(*servers.target, target_oids, depth, {}, mapping.reshapes()));
  RETURN_IF_ERROR(ForgetHidden(*servers.source, preflight.plan, source, target));
  ASSIGN_OR_RETURN(const TableSets tables, ReadTableSets(servers, preflight.plan));
  for (const state::Step& step : steps) {
    const auto now = source.objects.find(step.object);
    if (step.stage >= state::Stage::kCutover && now != source.objects.end() &&
        baseline.contains(step.object) && baseline.at(step.object) == now->second.digest) {
      target.objects.insert(*now);
    }
  }
  std::vector<SchemaChange> changes = CompareSchemas(preflight, tables, source, target);
  if (preflight.plan.replication.is_captured()) {
    RETURN_IF_ERROR(ExcuseCarried(servers, preflight.plan.replication, changes));
  }
  return changes;
}

void ReportSchemaChanges(const std::vector<SchemaChange>& changes, Findings& findings) {
  std::vector<std::string> never_alike;
  for (const SchemaChange& change : changes) {
    const auto warn_of_drift = [&](absl::string_view source_has, absl::string_view target_does) {
      findings.Warn(
          "schema_drift", change.identity,
          absl::StrFormat("the source %s %s, and the target %s", source_has, change.name,
                          target_does),
          "Repeat that DDL on the target; pg_dump --schema-only shows what the source has.");
    };
    switch (change.kind) {
      case SchemaChange::Kind::kAdded:
      case SchemaChange::Kind::kAltered:
        warn_of_drift(change.kind == SchemaChange::Kind::kAdded ? "has new" : "has altered",
                      "does not match");
        break;
      case SchemaChange::Kind::kDropped:
        warn_of_drift("no longer has", "does");
        break;
      case SchemaChange::Kind::kNeverAlike:
        never_alike.push_back(change.name);
        break;
      case SchemaChange::Kind::kRewritten:
        findings.Warn(
            "table_rewritten", change.identity,
            absl::StrFormat("table %s was rewritten, renamed or moved, or had columns filled or "
                            "replaced, and the stream does not carry what that did to its rows",
                            change.name),
            "Both ends need the same ALTER TABLE, once. pgbarge verify and cutover compare its "
            "rows.");
    }
  }
  if (never_alike.empty()) return;
  findings.Warn("object_differs", "schema",
                "from the start, the target lacks or differs in: " + ListSome(never_alike),
                "If that is not meant, create or alter them there.");
}

}  // namespace pgbarge::replicator
