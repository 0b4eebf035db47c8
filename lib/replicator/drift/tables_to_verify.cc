#include "lib/replicator/drift/tables_to_verify.h"

#include <map>
#include <set>

#include "lib/base/status.h"
#include "lib/catalog/objects.h"
#include "lib/catalog/table_signature.h"

namespace pgbarge::replicator {
namespace {

// The values that older rows have in the columns that were added with a default since the baseline,
// for each table and the root of its partitions.
absl::StatusOr<std::map<catalog::TableName, std::set<std::string>>> ReadFillings(
    pg::Connection& server, const state::Baseline& baseline) {
  ASSIGN_OR_RETURN(const pg::Result columns, server.Execute(R"(
      SET LOCAL search_path = ''; SET LOCAL TimeZone = 'UTC';
      SELECT nspname, relname, format('column %s.%I', attrelid::regclass, attname),
             format('%I %s', attname, attmissingval)
      FROM pg_attribute CROSS JOIN unnest(ARRAY[attrelid, pg_partition_root(attrelid)::oid]) owner
      JOIN pg_class c ON c.oid = owner
      JOIN pg_namespace n ON n.oid = relnamespace WHERE atthasmissing AND NOT attisdropped)"));
  std::map<catalog::TableName, std::set<std::string>> fillings;
  for (const pg::Row row : columns.rows()) {
    if (!baseline.contains(row.Text(2))) fillings[{row.Text(0), row.Text(1)}].insert(row.Text(3));
  }
  return fillings;
}

// The plain tables that the publication lists. These cannot leave it unseen.
absl::StatusOr<std::set<Oid>> ListPinned(pg::Connection& source,
                                         const state::Replication& replication) {
  ASSIGN_OR_RETURN(auto relations, catalog::ListRelations(source));
  std::set<Oid> pinned;
  for (const source::Member& member : replication.members) {
    if (!relations[member.object_oid].is_partitioned) pinned.insert(member.object_oid);
  }
  return pinned;
}

}  // namespace

absl::StatusOr<std::vector<source::PublishedTable>> FindDoubtfulTables(Servers& servers,
                                                                       const Survey& survey) {
  std::vector<source::PublishedTable> tables;
  if (!survey.baseline) return tables;
  std::vector<Oid> source_oids;
  std::vector<Oid> target_oids;
  for (const auto& [oid, known] : survey.known) {
    source_oids.push_back(oid);
    target_oids.push_back(known.target_oid);
  }
  ASSIGN_OR_RETURN(auto storage, catalog::DescribeStorage(*servers.source, source_oids));
  ASSIGN_OR_RETURN(auto target_storage, catalog::DescribeStorage(*servers.target, target_oids));
  ASSIGN_OR_RETURN(auto fillings, ReadFillings(*servers.source, *survey.baseline));
  ASSIGN_OR_RETURN(auto target_fillings, ReadFillings(*servers.target, *survey.baseline));
  ASSIGN_OR_RETURN(const std::set<Oid> pinned, ListPinned(*servers.source, survey.replication));
  for (const source::PublishedTable& table : survey.tables) {
    const auto found = survey.known.find(table.oid);
    if (found == survey.known.end() || found->second.pending) continue;
    const state::TableRecord& known = found->second;
    if (known.name != table.name || fillings[table.name] != target_fillings[table.name] ||
        catalog::WasAltered(known.storage, storage[table.oid]) ||
        (!known.target_storage.empty() &&
         catalog::WasAltered(known.target_storage, target_storage[known.target_oid])) ||
        (!pinned.contains(table.oid) &&
         catalog::MayHaveStrayed(known.storage, storage[table.oid]))) {
      tables.push_back(table);
    }
  }
  return tables;
}

}  // namespace pgbarge::replicator
