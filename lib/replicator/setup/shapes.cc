#include "lib/replicator/setup/shapes.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Selects each schema with the name of each of its tables, whether it has an extension, its owner,
// and the statements that give {schema} its grants.
constexpr const char* kSchemasSql = R"(
    SELECT nspname, relname, n.oid IN (SELECT extnamespace FROM pg_extension), pg_get_userbyid(nspowner), (
        SELECT string_agg(format('GRANT %s ON SCHEMA {schema} TO %s%s;', privilege_type,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '')
        FROM aclexplode(nspacl) WHERE grantee <> nspowner)
    FROM pg_namespace n LEFT JOIN pg_class ON relnamespace = n.oid AND relkind IN ('r', 'p')
    WHERE nspname !~ '^(pg_|information_schema$|pgbarge(_capture|_fence)?$)' ORDER BY 1, 2)";

// Selects the partition key of table $1, and its partitions' names and bounds.
constexpr const char* kPartitionsSql = R"(
    SELECT pg_get_partkeydef(root.oid), nspname, c.relname, pg_get_expr(c.relpartbound, 0)
    FROM pg_class root LEFT JOIN pg_inherits ON inhparent = root.oid LEFT JOIN pg_class c ON c.oid = inhrelid
    LEFT JOIN pg_namespace n ON n.oid = c.relnamespace WHERE root.oid = to_regclass($1))";

}  // namespace

absl::StatusOr<std::vector<state::Step>> PlanNewSchemas(Servers& servers,
                                                        const state::Replication& replication) {
  std::vector<state::Step> steps;
  const mapping::TableMapping& mapping = replication.mapping;
  if (!mapping.renames()) return steps;
  ASSIGN_OR_RETURN(const pg::Result on_source, servers.source->Query(kSchemasSql, {}));
  ASSIGN_OR_RETURN(const pg::Result on_target,
                   servers.target->Query("SELECT nspname FROM pg_namespace", {}));
  std::set<std::string> present = on_target.Texts();
  // pg_dump creates every schema but public.
  for (const std::string& schema : on_source.Texts()) {
    if (schema != "public" && mapping.TargetSchema(schema) == schema) present.insert(schema);
  }
  for (const pg::Row row : on_source.rows()) {
    const std::string schema = row.Text(0);
    for (const std::string& name :
         {mapping.TargetSchema(schema),
          row.IsNull(1) ? "" : mapping.TargetTable({schema, row.Text(1)}).schema,
          row.Bool(2) ? schema : ""}) {
      if (name.empty() || !present.insert(name).second) continue;
      const std::string quoted = pg::QuoteIdentifier(name);
      steps.push_back(
          {.object = "schema " + pg::QuoteIfNeeded(name),
           .sql = absl::StrCat(
               "CREATE SCHEMA IF NOT EXISTS ", quoted,
               replication.no_owner ? "" : " AUTHORIZATION " + pg::QuoteIdentifier(row.Text(3)),
               ";",
               replication.no_acl
                   ? ""
                   : absl::StrReplaceAll(row.Text(4), {{" ON SCHEMA {schema} TO ",
                                                        " ON SCHEMA " + quoted + " TO "}}))});
    }
  }
  return steps;
}

absl::StatusOr<std::set<Oid>> FindRootsWithOwnPartitions(
    Servers& servers, const state::Replication& replication, const Selection& selection,
    const std::vector<source::PublishedTable>& tables) {
  const mapping::TableMapping& mapping = replication.mapping;
  std::set<Oid> roots;
  for (const source::PublishedTable& table : tables) {
    if (!selection.relations.contains(table.oid) ||
        !selection.relations.at(table.oid).is_partitioned)
      continue;
    ASSIGN_OR_RETURN(const pg::Result ours,
                     servers.source->Query(kPartitionsSql, {table.name.Quoted()}));
    ASSIGN_OR_RETURN(
        const pg::Result theirs,
        servers.target->Query(kPartitionsSql, {mapping.TargetTable(table.name).Quoted()}));
    if (ours.empty() || theirs.empty()) continue;
    const auto partitions = CollectSet(ours.rows(), [&](pg::Row row) {
      return std::pair(mapping.TargetTable({row.Text(1), row.Text(2)}), row.Text(3));
    });
    if (mapping::TargetSql(mapping, ours.front().Text(0)) != theirs.front().Text(0) ||
        absl::c_any_of(theirs.rows(), [&](pg::Row row) {
          return !row.IsNull(2) && !partitions.contains({{row.Text(1), row.Text(2)}, row.Text(3)});
        }))
      roots.insert(table.oid);
  }
  return roots;
}

}  // namespace pgbarge::replicator
