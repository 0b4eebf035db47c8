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
absl::StatusOr<std::map<catalog::TableName, std::set<std::string>>> ReadMissingValues(
    pg::Connection& server, const state::Baseline& baseline) {
  ASSIGN_OR_RETURN(const pg::Result columns, server.Execute(R"(
      SET LOCAL search_path = ''; SET LOCAL TimeZone = 'UTC';
      SELECT nspname, relname, format('column %s.%I', attrelid::regclass, attname),
             format('%I %s', attname, attmissingval)
      FROM pg_attribute CROSS JOIN unnest(ARRAY[attrelid, pg_partition_root(attrelid)::oid]) owner
      JOIN pg_class c ON c.oid = owner
      JOIN pg_namespace n ON n.oid = relnamespace WHERE atthasmissing AND NOT attisdropped)"));
  std::map<catalog::TableName, std::set<std::string>> missing_values;
  for (const pg::Row row : columns.rows()) {
    if (!baseline.contains(row.Text(2)))
      missing_values[{row.Text(0), row.Text(1)}].insert(row.Text(3));
  }
  return missing_values;
}

// The plain tables that the publication lists. These cannot leave it unseen.
absl::StatusOr<std::set<Oid>> ListListedTables(pg::Connection& source,
                                               const state::Replication& replication) {
  ASSIGN_OR_RETURN(auto relations, catalog::ListRelations(source));
  std::set<Oid> listed;
  for (const source::PublishedObject& member : replication.members) {
    if (!relations[member.object_oid].is_partitioned) listed.insert(member.object_oid);
  }
  return listed;
}

}  // namespace

absl::StatusOr<std::vector<source::PublishedTable>> FindTablesToVerify(Servers& servers,
                                                                       const Preflight& preflight) {
  std::vector<source::PublishedTable> tables;
  if (!preflight.baseline) return tables;
  std::vector<Oid> source_oids;
  std::vector<Oid> target_oids;
  for (const auto& [oid, known] : preflight.known) {
    source_oids.push_back(oid);
    target_oids.push_back(known.target_oid);
  }
  ASSIGN_OR_RETURN(auto storage, catalog::DescribeStorage(*servers.source, source_oids));
  ASSIGN_OR_RETURN(auto target_storage, catalog::DescribeStorage(*servers.target, target_oids));
  ASSIGN_OR_RETURN(auto missing_values, ReadMissingValues(*servers.source, *preflight.baseline));
  ASSIGN_OR_RETURN(auto target_missing_values,
                   ReadMissingValues(*servers.target, *preflight.baseline));
  ASSIGN_OR_RETURN(const std::set<Oid> listed,
                   ListListedTables(*servers.source, preflight.replication));
  for (const source::PublishedTable& table : preflight.tables) {
    const auto found = preflight.known.find(table.oid);
    if (found == preflight.known.end() || found->second.pending) continue;
    const state::TableRecord& known = found->second;
    if (known.name != table.name ||
        missing_values[table.name] != target_missing_values[table.name] ||
        catalog::WasAltered(known.storage, storage[table.oid]) ||
        (!known.target_storage.empty() &&
         catalog::WasAltered(known.target_storage, target_storage[known.target_oid])) ||
        (!listed.contains(table.oid) &&
         catalog::MayHaveLeftPublication(known.storage, storage[table.oid]))) {
      tables.push_back(table);
    }
  }
  return tables;
}

}  // namespace pgbarge::replicator
