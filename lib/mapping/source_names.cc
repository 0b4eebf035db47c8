#include "lib/mapping/source_names.h"

#include "absl/strings/str_replace.h"
#include "lib/base/status.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"

namespace pgbarge::mapping {
namespace {

// Each row has a kind, a qualified name, and the name of what it belongs to. $1 has the columns of
// shares.
constexpr const char* kNamesSql = R"(
    WITH relations AS (
        SELECT c.oid, relkind, relispartition, nspname::text, relname::text
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid >= 16384 AND relpersistence <> 't' AND nspname <> 'pg_toast'),
    links (kind, object, owner) AS (
        SELECT 'part', indexrelid, indrelid FROM pg_index
        UNION ALL SELECT 'part', objid, refobjid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid
        UNION ALL SELECT 'partition', inhrelid, inhparent FROM pg_inherits JOIN relations ON oid = inhrelid
        WHERE relispartition AND relkind IN ('r', 'p'))
    SELECT 'table', nspname, relname, '', '' FROM relations WHERE relkind IN ('r', 'p')
    UNION ALL SELECT kind, r.nspname, r.relname, o.nspname, o.relname
    FROM links JOIN relations r ON r.oid = object JOIN relations o ON o.oid = owner
    UNION ALL SELECT 'column', nspname, relname, '', attname::text
    FROM relations JOIN pg_attribute ON attrelid = oid WHERE attname = ANY ($1)
    UNION ALL SELECT DISTINCT 'member', named.schema, coalesce(
        (SELECT proname FROM pg_proc p WHERE (p.tableoid, p.oid) = (classid, objid)),
        (SELECT oprname FROM pg_operator o WHERE (o.tableoid, o.oid) = (classid, objid)),
        trim('"' FROM named.name),
        (pg_identify_object_as_address(classid, objid, 0)).object_names[3]), '', ''
    FROM pg_depend, pg_identify_object(classid, objid, 0) named WHERE deptype = 'e' AND objid >= 16384)";

}  // namespace

absl::Status LearnSourceNames(pg::Connection& source, const TableMapping& mapping) {
  if (!mapping.reshapes()) return absl::OkStatus();
  SourceNames names;
  // One string is one transaction, after which the session has its own search_path again.
  ASSIGN_OR_RETURN(const pg::Result path, source.Execute(R"(
      SELECT pg_catalog.set_config('search_path', NULL, true);
      SELECT pg_catalog.unnest(pg_catalog.current_schemas(false)))"));
  for (const pg::Row row : path.rows()) names.search_path.push_back(row.Text(0));
  const auto columns =
      Collect(mapping.rules().shares, [](const ShareRule& rule) { return rule.share.column; });
  ASSIGN_OR_RETURN(const pg::Result result, source.Query(kNamesSql, {pg::ArrayLiteral(columns)}));
  for (const pg::Row row : result.rows()) {
    const std::string kind = row.Text(0);
    const catalog::TableName name = {row.Text(1), row.Text(2)};
    if (kind == "table") names.tables.insert(name);
    if (kind == "member") names.extension_members.insert(name);
    if (kind == "column") names.columns.emplace(name, row.Text(4));
    if (kind == "part") names.tables_of_parts[name] = {row.Text(3), row.Text(4)};
    if (kind == "partition") names.parents[name] = {row.Text(3), row.Text(4)};
  }
  mapping.Learn(std::move(names));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<catalog::Object>> ListSourceObjects(pg::Connection& source,
                                                               const TableMapping& mapping,
                                                               bool with_definitions) {
  ASSIGN_OR_RETURN(std::vector<catalog::Object> objects,
                   catalog::ListObjects(source, with_definitions));
  if (!mapping.reshapes()) return objects;
  RETURN_IF_ERROR(LearnSourceNames(source, mapping));
  std::map<Oid, catalog::TableName> tables;
  for (const catalog::Object& object : objects) {
    if (object.kind == "table") tables[object.table] = FirstName(object.identity);
  }
  for (catalog::Object& object : objects) {
    object.identity = TargetIdentity(mapping, object.kind, object.identity);
    // Many definitions are the text of a row, in which double quotes are not those of SQL.
    object.definition = TargetSql(mapping, absl::StrReplaceAll(object.definition, {{"\"", ""}}),
                                  tables[object.table]);
  }
  return objects;
}

absl::StatusOr<std::map<Oid, catalog::Relation>> ListSourceRelations(pg::Connection& source,
                                                                     const TableMapping& mapping) {
  ASSIGN_OR_RETURN(auto relations, catalog::ListRelations(source));
  for (auto& [oid, relation] : relations) relation.name = mapping.TargetTable(relation.name);
  return relations;
}

}  // namespace pgbarge::mapping
