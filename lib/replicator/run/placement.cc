#include "lib/replicator/run/placement.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/missing_objects.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/catalog/table_signature.h"
#include "lib/mapping/source_names.h"

namespace pgbarge::replicator {
namespace {

using Relations = std::map<Oid, catalog::Relation>;
using Renames = std::map<catalog::TableName, catalog::TableName>;

// Orders the renames so that each name is free when it is taken.
std::string RenamesSql(Renames renames) {
  std::vector<std::string> statements;
  while (!renames.empty()) {
    const auto free = absl::c_find_if(
        renames, [&](const auto& rename) { return !renames.contains(rename.second); });
    const auto [from, to] = free == renames.end() ? *renames.begin() : *free;
    const catalog::TableName next =
        free == renames.end() ? catalog::TableName{from.schema, "pgbarge_swap"} : to;
    statements.push_back(apply::RenameTableSql(from, next));
    renames.erase(from);
    if (next != to) renames[next] = to;
  }
  return absl::StrJoin(statements, " ");
}

std::set<catalog::TableName> ParentsOf(const Relations& relations, Oid table) {
  std::set<catalog::TableName> parents;
  if (!relations.contains(table)) return parents;
  for (const Oid parent : relations.at(table).parents) {
    if (relations.contains(parent)) parents.insert(relations.at(parent).name);
  }
  return parents;
}

absl::Status CheckParents(Oid oid, const state::TableRecord& table, const Relations& on_source,
                          const Relations& on_target, const source::TableSurvey& survey,
                          bool is_off) {
  const catalog::TableName& name = on_target.at(table.target_oid).name;
  const auto wanted = ParentsOf(on_source, oid);
  const auto parents = ParentsOf(on_target, table.target_oid);
  for (const Oid parent_oid : on_target.at(table.target_oid).parents) {
    if (is_off || !on_target.contains(parent_oid)) continue;
    const catalog::Relation& parent = on_target.at(parent_oid);
    // The parent may have been renamed, or dropped as a whole.
    const bool has_parent = absl::c_any_of(
        on_source, [&](const auto& entry) { return entry.second.name == parent.name; });
    if (wanted.contains(parent.name) || !has_parent) continue;
    return Refusal(
        absl::StrFormat("the source has %s table %s, whose rows the target still shows in %s",
                        on_source.contains(oid) ? "detached" : "dropped", name.ToString(),
                        parent.name.ToString()),
        absl::StrFormat("Run on the target: %s;%s",
                        parent.is_partitioned ? absl::StrCat("ALTER TABLE ", parent.name.Quoted(),
                                                             " DETACH PARTITION ", name.Quoted())
                                              : absl::StrCat("ALTER TABLE ", name.Quoted(),
                                                             " NO INHERIT ", parent.name.Quoted()),
                        on_source.contains(oid) ? "" : " DROP TABLE " + name.Quoted() + ";"));
  }
  for (const catalog::TableName& parent : wanted) {
    const bool has_parent =
        absl::c_any_of(on_target, [&](const auto& entry) { return entry.second.name == parent; });
    if (parents.contains(parent) || !has_parent || !survey.tables.contains(oid)) continue;
    const std::string& bound = survey.tables.at(oid).bound;
    return Refusal(
        absl::StrFormat(
            "the source has attached table %s to %s, which lacks its rows on the target",
            name.ToString(), parent.ToString()),
        bound.empty() ? absl::StrFormat("Run on the target: ALTER TABLE %s INHERIT %s;",
                                        name.Quoted(), parent.Quoted())
                      : absl::StrFormat("Run on the target: ALTER TABLE %s ATTACH PARTITION %s %s;",
                                        parent.Quoted(), name.Quoted(), bound));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::set<Oid>> CheckPlacement(pg::Connection& source, pg::Connection& target,
                                             const state::Replication& replication,
                                             const state::Tables& known,
                                             const state::Tables& tables,
                                             const source::TableSurvey& survey) {
  state::Tables moved = tables;
  std::erase_if(moved, [&](const auto& entry) {
    const auto now = survey.tables.find(entry.first);
    return now != survey.tables.end() && now->second.name == entry.second.name &&
           (entry.second.storage.empty() ||
            !catalog::HasMoved(entry.second.storage, now->second.signature));
  });
  std::set<Oid> misplaced;
  if (moved.empty()) return misplaced;
  ASSIGN_OR_RETURN(const Relations on_source,
                   mapping::ListSourceRelations(source, replication.mapping));
  ASSIGN_OR_RETURN(const Relations on_target, catalog::ListRelations(target));
  std::set<catalog::TableName> taken;  // By replicated tables, on the target.
  std::set<catalog::TableName> names =
      CollectSet(on_target, [](const auto& entry) { return entry.second.name; });
  for (const auto& [oid, table] : known) {
    if (on_target.contains(table.target_oid)) taken.insert(on_target.at(table.target_oid).name);
  }
  std::erase_if(moved,
                [&](const auto& entry) { return !on_target.contains(entry.second.target_oid); });

  const bool is_off = replication.ddl == state::Ddl::kOff;
  Renames renames;
  bool is_swap = false;
  for (const auto& [oid, table] : moved) {
    if (!survey.tables.contains(oid)) continue;
    const catalog::TableName name = replication.mapping.TargetTable(survey.tables.at(oid).name);
    const catalog::TableName& there = on_target.at(table.target_oid).name;
    if (there == name) continue;
    if (names.contains(name) && !taken.contains(name)) {
      // Under --ddl=off, the user may have put a table of their own there for its changes.
      if (is_off) continue;
      return Refusal(
          absl::StrFormat(
              "table %s is now called %s on the source, which is another table on the target",
              there.ToString(), name.ToString()),
          "Rename or drop that one on the target, and run there: " +
              apply::RenameTableSql(there, name));
    }
    renames[there] = name;
    misplaced.insert(oid);
    is_swap |= taken.contains(name);
  }
  if (!renames.empty() && (is_swap || !is_off)) {
    const auto& [from, to] = *renames.begin();
    return Refusal(
        absl::StrFormat("table %s is now called %s on the source", from.ToString(), to.ToString()),
        "Run on the target: " + RenamesSql(renames));
  }
  for (const auto& [oid, table] : moved) {
    RETURN_IF_ERROR(CheckParents(oid, table, on_source, on_target, survey, is_off));
  }
  return misplaced;
}

}  // namespace pgbarge::replicator
