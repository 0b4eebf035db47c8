#include "lib/replicator/selection.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/catalog/patterns.h"

namespace pgbarge::replicator {
namespace {

// All that the patterns of one flag match. Complains, if asked to, of those that match none of
// `wanted`, or nothing at all if that is null.
absl::StatusOr<std::set<Oid>> MatchAll(pg::Connection& source, absl::string_view flag,
                                       const std::string& list, const std::set<Oid>* wanted,
                                       Findings* findings) {
  ASSIGN_OR_RETURN(const std::vector<catalog::Pattern> patterns, catalog::ParsePatterns(list));
  std::set<Oid> all;
  for (const catalog::Pattern& pattern : patterns) {
    ASSIGN_OR_RETURN(const std::set<Oid> matches, Annotate(catalog::Match(source, pattern), flag));
    all.insert(matches.begin(), matches.end());
    if (findings == nullptr || absl::c_any_of(matches, [&](Oid oid) {
          return wanted == nullptr || wanted->contains(oid);
        })) {
      continue;
    }
    findings->Block(
        "no_match", pattern.text,
        Refusal(absl::StrFormat("%s: pattern %s matches no table%s", flag, pattern.text,
                                matches.empty() ? "" : " that can be replicated"),
                matches.empty()
                    ? "Name the schema unless it is in the search_path, and put capitals in double "
                      "quotes, as in '\"Sales\".\"Orders\"'."
                    : "Only logged tables and their partitions can be."));
  }
  return all;
}

}  // namespace

absl::StatusOr<std::set<Oid>> Select(pg::Connection& source, const state::Replication& replication,
                                     std::set<Oid> candidates, Findings* findings) {
  ASSIGN_OR_RETURN(const std::set<Oid> included,
                   MatchAll(source, "--tables", replication.tables, &candidates, findings));
  ASSIGN_OR_RETURN(
      const std::set<Oid> excluded,
      MatchAll(source, "--exclude-tables", replication.excluded_tables, nullptr, findings));
  std::erase_if(candidates, [&](Oid oid) {
    return excluded.contains(oid) || !(replication.tables.empty() || included.contains(oid));
  });
  return candidates;
}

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
  std::set<Oid> all;
  for (const auto& [oid, relation] : selection.relations) all.insert(oid);
  ASSIGN_OR_RETURN(selection.selected,
                   replication.owns_publication
                       ? Select(source, replication, all)
                       : catalog::ListPublishedOids(source, replication.publication));
  for (const auto& [oid, relation] : selection.relations) {
    if (relation.name.schema == catalog::kStateSchema) selection.selected.erase(oid);
  }
  return selection;
}

}  // namespace pgbarge::replicator
