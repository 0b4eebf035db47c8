#include "lib/replicator/cutover/inverse_mapping.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/selection.h"

namespace pgbarge::replicator {
namespace {

absl::Status NoInverse(absl::string_view reason) {
  return Refusal(absl::StrCat("there is no way back, as ", reason), "Cut over without --reverse.");
}

}  // namespace

absl::Status InvertMapping(pg::Connection& source, const StartPlan& plan, Options& reverse) {
  const state::Replication& replication = plan.replication;
  const mapping::TableMapping& mapping = replication.mapping;
  if (!mapping.rules().filters.empty())
    return NoInverse("the target has only a part of the source's data");
  if (mapping.has_shares()) return NoInverse("the target's tables are shared with other sources");
  if (!mapping.renames()) return absl::OkStatus();

  ASSIGN_OR_RETURN(const pg::Result schemas, source.Query(R"(
      SELECT nspname FROM pg_namespace n WHERE nspname !~ '^(pg_|information_schema$|pgbarge(_capture|_fence)?$)' AND (
          nspname <> 'public' OR n.oid IN (SELECT relnamespace FROM pg_class c WHERE c.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e'))))",
                                                          {}));
  std::map<std::string, std::string> origins;
  for (const std::string& schema : schemas.Texts()) {
    const auto [origin, is_only] = origins.emplace(mapping.TargetSchema(schema), schema);
    if (!is_only)
      return NoInverse(
          absl::StrFormat(R"(schemas "%s" and "%s" have become one)", origin->second, schema));
    if (origin->first != schema)
      reverse.renamed_schemas.push_back(pg::QuoteIdentifier(origin->first) + "=" +
                                        pg::QuoteIdentifier(schema));
  }

  // The target's other schemas may have the old names, so only the new ones are selected.
  ASSIGN_OR_RETURN(const Selection selection, ReadSelection(source, replication));
  const bool has_all = replication.owns_publication && replication.tables.empty();
  std::set<std::string> patterns;
  for (const Oid oid : selection.WithAncestors(selection.selected)) {
    if (!selection.relations.contains(oid)) continue;
    const catalog::Relation& table = selection.relations.at(oid);
    const catalog::TableName target = mapping.TargetTable(table.name);
    const bool has_own_name =
        target != catalog::TableName{mapping.TargetSchema(table.name.schema), table.name.name};
    if (has_own_name) reverse.renamed_tables.push_back(target.Quoted() + "=" + table.name.Quoted());
    if (!selection.selected.contains(oid) || !table.is_logged || table.is_partitioned) continue;
    patterns.insert(has_all && !has_own_name ? pg::QuoteIdentifier(target.schema) + ".*"
                                             : target.Quoted());
  }
  reverse.tables = absl::StrJoin(patterns, ",");
  reverse.excluded_tables.clear();
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
