#include "lib/replicator/drift/partitions.h"

#include <map>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/mapping/source_names.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/tablesync/load.h"

namespace pgbarge::replicator {
namespace {

using catalog::TableName;
using Children = std::map<TableName, Oid>;

// For each table: the other tables, at any level, whose rows a query of it returns.
std::map<TableName, Children> ListChildren(const Selection& tables) {
  std::map<TableName, Children> children;
  for (const auto& [oid, relation] : tables.relations) {
    children.try_emplace(relation.name);
    if (relation.is_partitioned || !relation.is_logged) continue;
    for (const Oid ancestor : tables.WithAncestors({oid})) {
      if (ancestor == oid || !tables.relations.contains(ancestor)) continue;
      children[tables.relations.at(ancestor).name][relation.name] = oid;
    }
  }
  return children;
}

void AddProblem(const TableName& parent, const std::string& problem, Verdict& verdict) {
  const std::string name = parent.Unquoted();
  auto place = absl::c_find_if(verdict.tables,
                               [&](const TableVerdict& table) { return table.name >= name; });
  if (place == verdict.tables.end() || place->name != name)
    place = verdict.tables.insert(place, {.name = name});
  absl::StrAppend(&place->problem, place->problem.empty() ? "" : "; ", problem);
}

// A table that is a partition or child of `parent` on only one end.
struct OneSided {
  TableName parent;
  TableName partition;
  const char* end;
};

std::vector<OneSided> FindOneSided(const Selection& source, const Selection& target,
                                   const std::set<Oid>& compared, const std::set<Oid>& selected) {
  const std::map<TableName, Children> on_source = ListChildren(source);
  const std::map<TableName, Children> on_target = ListChildren(target);
  std::set<TableName> partitioned_on_target;
  for (const auto& [oid, relation] : target.relations) {
    if (relation.is_partitioned) partitioned_on_target.insert(relation.name);
  }

  std::vector<OneSided> one_sided;
  for (const auto& [oid, parent] : source.relations) {
    const Children& ours = on_source.at(parent.name);
    const bool is_compared = compared.contains(oid);
    // The comparison of a partitioned table has read all of its partitions.
    const bool is_read_whole = parent.is_partitioned || partitioned_on_target.contains(parent.name);
    if (!on_target.contains(parent.name) ||
        (is_compared ? is_read_whole : !parent.is_partitioned) ||
        (ours.empty() && !is_compared && !selected.contains(oid)) ||
        !absl::c_all_of(ours, [&](const auto& child) { return compared.contains(child.second); })) {
      continue;
    }
    const Children& theirs = on_target.at(parent.name);
    for (const auto& [name, child] : theirs) {
      if (!ours.contains(name)) one_sided.push_back({parent.name, name, "target"});
    }
    for (const auto& [name, child] : ours) {
      if (!theirs.contains(name) && on_target.contains(name))
        one_sided.push_back({parent.name, name, "source"});
    }
  }
  return one_sided;
}

}  // namespace

absl::Status ComparePartitions(Servers& servers, const mapping::TableMapping& mapping,
                               const std::set<Oid>& compared, const std::set<Oid>& selected,
                               Verdict& verdict) {
  Selection source;
  Selection target;
  ASSIGN_OR_RETURN(source.relations, mapping::ListSourceRelations(*servers.source, mapping));
  ASSIGN_OR_RETURN(target.relations, catalog::ListRelations(*servers.target));
  const auto one_sided = FindOneSided(source, target, compared, selected);
  const auto names = Collect(one_sided, &OneSided::partition);
  ASSIGN_OR_RETURN(const auto tables, catalog::DescribeTables(*servers.target, names));
  for (const auto& [parent, partition, end] : one_sided) {
    // Another source may have partitions of its own in a shared table.
    if (!tables.contains(partition) || (mapping.has_shares() && absl::string_view(end) == "target"))
      continue;
    ASSIGN_OR_RETURN(const bool has_rows,
                     tablesync::HasAnyRow(*servers.target, tables.at(partition), ""));
    if (!has_rows) continue;
    AddProblem(
        parent,
        absl::StrFormat("it has the rows of table %s only on the %s", partition.ToString(), end),
        verdict);
  }
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
