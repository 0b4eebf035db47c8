#include "lib/replicator/preflight/selection.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"

namespace pgbarge::replicator {

std::set<Oid> Selection::WithAncestors(const std::set<Oid>& tables) const {
  std::set<Oid> all;
  for (std::vector<Oid> unvisited(tables.begin(), tables.end()); !unvisited.empty();) {
    const auto relation = relations.find(unvisited.back());
    const bool is_new = all.insert(unvisited.back()).second;
    unvisited.pop_back();
    if (is_new && relation != relations.end()) {
      absl::c_copy(relation->second.parents, std::back_inserter(unvisited));
    }
  }
  return all;
}

absl::StatusOr<Selection> ReadSelection(pg::Connection& source,
                                        const state::Replication& replication) {
  Selection selection;
  ASSIGN_OR_RETURN(selection.relations, catalog::ListRelations(source));
  const auto all = CollectSet(selection.relations, [](const auto& entry) { return entry.first; });
  ASSIGN_OR_RETURN(
      selection.selected,
      replication.owns_publication
          ? source::SelectTables(source, {replication.tables, replication.excluded_tables}, all)
          : source::ListPublishedOids(source, replication.publication));
  for (const auto& [oid, relation] : selection.relations) {
    if (relation.name.schema == catalog::kStateSchema) selection.selected.erase(oid);
  }
  return selection;
}

}  // namespace pgbarge::replicator
