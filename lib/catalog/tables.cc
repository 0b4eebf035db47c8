#include "lib/catalog/tables.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/owner_code.h"
#include "lib/pg/quote.h"

namespace pgbarge::catalog {
namespace {

using TablesByOid = absl::flat_hash_map<Oid, Table*>;

// One row for each table and each of its partitions at any level.
// OFFSET 0 makes each join a lookup: the planner may otherwise scan a catalog for each table.
constexpr const char* kMembersSql = R"(
    SELECT c.oid, n.nspname, c.relname, c.relkind, m.oid, m.relkind <> 'p',
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid = m.oid AND tgenabled IN ('R', 'A')) OR
           EXISTS (SELECT FROM pg_rewrite WHERE ev_class = m.oid AND ev_enabled IN ('R', 'A')),
           CASE WHEN NOT pg_has_role(m.relowner, session_user, 'USAGE')
                THEN pg_get_userbyid(m.relowner) END,
           (SELECT nspname FROM pg_namespace WHERE oid = root.relnamespace), root.relname
    FROM ROWS FROM (unnest($1::name[]), unnest($2::name[])) wanted (schema, name)
    JOIN pg_namespace n ON n.nspname = wanted.schema
    CROSS JOIN LATERAL (SELECT oid, relname, relkind FROM pg_class
                        WHERE relnamespace = n.oid AND relname = wanted.name OFFSET 0) c
    CROSS JOIN LATERAL (SELECT relnamespace, relname FROM pg_class
                        WHERE oid = coalesce(pg_partition_root(c.oid), c.oid) OFFSET 0) root
    CROSS JOIN LATERAL (
        SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid) WHERE c.relkind = 'p') tree
    CROSS JOIN LATERAL (SELECT oid, relkind, relowner FROM pg_class
                        WHERE oid = tree.oid OFFSET 0) m)";

// The WITH clause that goes before kColumnsSql and kIndexesSql.
constexpr const char* kNamedSql = R"(
    WITH named AS (
        SELECT (SELECT oid FROM pg_class WHERE relnamespace = n.oid AND relname = wanted.name)
        FROM ROWS FROM (unnest($1::name[]), unnest($2::name[])) wanted (schema, name)
        JOIN pg_namespace n ON n.nspname = wanted.schema))";

// PostgreSQL 18 sets attnotnull for a constraint that is NOT VALID too.
constexpr const char* kColumnsSql = R"(
    SELECT attrelid, attname, atttypid, atttypmod, format_type(atttypid, atttypmod), attnotnull,
           attgenerated <> '', attgenerated = 'v', attidentity = 'a',
           atthasdef OR attidentity <> '', nullif(nullif(attcollation, 0), 100)::regcollation,
           (attrelid, ARRAY[attnum]) IN (
               SELECT conrelid, conkey FROM pg_constraint
               WHERE conrelid = ANY (ARRAY(TABLE named)) AND contype = 'n' AND NOT convalidated),
           attcollation >= 16384 AND (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation)
    FROM pg_attribute
    WHERE attrelid = ANY (ARRAY(TABLE named)) AND attnum > 0 AND NOT attisdropped
    ORDER BY attrelid, attnum)";

// One row for each key column. B-tree strategy 3 is equality. A key WITHOUT OVERLAPS is a GiST
// index that is marked both unique and exclusion. As one join, this takes ten times as long to
// plan.
constexpr const char* kIndexesSql = R"(
    SELECT indrelid, position, indisunique AND indimmediate AND NOT indisexclusion, attname, equals
    FROM (
        SELECT i.*, position, a.attname, equals,
               count(*) OVER (PARTITION BY i.indexrelid) AS usable_keys
        FROM pg_index i
        CROSS JOIN generate_series(0, i.indnkeyatts - 1) position
        JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[position]
                           AND a.attcollation = i.indcollation[position]
        CROSS JOIN LATERAL (
            SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) AS equals
            FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily
            JOIN pg_operator o ON o.oid = amopopr
            WHERE c.oid = i.indclass[position]
              AND amoplefttype = opcintype AND amoprighttype = opcintype
              AND CASE WHEN opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
                  THEN amopstrategy = 3
                  ELSE i.indisunique AND i.indisexclusion AND oprname = '=' END
            LIMIT 1) operator
        WHERE i.indrelid = ANY (ARRAY(TABLE named)) AND i.indisvalid AND i.indpred IS NULL) keys
    WHERE usable_keys = indnkeyatts
    ORDER BY indisreplident DESC, indisprimary DESC, indexrelid, position)";

// A catalog row's xmin changes whenever it is altered. TRUNCATE and ANALYZE alter pg_class.
constexpr const char* kFingerprintSql = R"(
    SELECT (
        WITH RECURSIVE tree (oid, relkind) AS (
            SELECT c.oid, relkind FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = wanted.schema AND relname = wanted.name
            UNION ALL
            SELECT inhrelid, (SELECT relkind FROM pg_class WHERE oid = inhrelid)
            FROM tree, unnest(ARRAY(
                SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid)) inhrelid
            WHERE relkind = 'p')
        SELECT encode(sha256(string_agg(record_send(ROW(
            oid,
            ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = tree.oid AND attnum > 0
                  ORDER BY attnum),
            ARRAY(SELECT oid FROM pg_attrdef WHERE adrelid = tree.oid ORDER BY oid),
            ARRAY(SELECT xmin FROM pg_index WHERE indrelid = tree.oid ORDER BY indexrelid),
            ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = tree.oid ORDER BY oid),
            ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = tree.oid ORDER BY oid),
            (SELECT concat(
                 relowner, relrowsecurity, relforcerowsecurity,
                 ARRAY(SELECT oid FROM pg_constraint WHERE conrelid = tree.oid ORDER BY oid),
                 ARRAY(SELECT oid FROM pg_statistic_ext WHERE stxrelid = tree.oid ORDER BY oid),
                 ARRAY(SELECT oid FROM pg_constraint WHERE contypid >= 16384
                       UNION ALL SELECT oid FROM pg_cast WHERE oid >= 16384 ORDER BY oid))
             FROM pg_class
             WHERE oid = tree.oid AND NOT pg_has_role(relowner, session_user, 'USAGE')))),
            '' ORDER BY oid)), 'hex')
        FROM tree)
    FROM ROWS FROM (unnest($1::name[]), unnest($2::name[])) WITH ORDINALITY wanted (schema, name)
    ORDER BY ordinality)";

// AddColumns() and AddIndexes() ignore a table that was created between the queries.
void AddColumns(const pg::Result& result, TablesByOid& tables) {
  for (const pg::Row row : result.rows()) {
    if (!tables.contains(row.ObjectId(0))) continue;
    tables[row.ObjectId(0)]->columns.push_back({.name = row.Text(1),
                                                .type_oid = row.ObjectId(2),
                                                .type_modifier = static_cast<int>(row.Int(3)),
                                                .type_sql = row.Text(4),
                                                .not_null = row.Bool(5) && !row.Bool(11),
                                                .refuses_null = row.Bool(5),
                                                .generated = row.Bool(6),
                                                .is_virtual = row.Bool(7),
                                                .identity_always = row.Bool(8),
                                                .has_default = row.Bool(9),
                                                .collation = row.Text(10),
                                                .is_nondeterministic = row.Bool(12)});
  }
}

void AddIndexes(const pg::Result& result, TablesByOid& tables) {
  for (const pg::Row row : result.rows()) {
    if (!tables.contains(row.ObjectId(0))) continue;
    std::vector<Index>& indexes = tables[row.ObjectId(0)]->indexes;
    if (row.Int(1) == 0) indexes.push_back({.unique = row.Bool(2)});
    indexes.back().keys.push_back({.column = row.Text(3), .equals_sql = row.Text(4)});
  }
}

// The schemas, and the names within them.
std::vector<std::string> AsArrays(const std::vector<TableName>& names) {
  return {pg::ArrayLiteral(Collect(names, &TableName::schema)),
          pg::ArrayLiteral(Collect(names, &TableName::name))};
}

Table::Kind KindOf(const std::string& relkind) {
  if (relkind == "r") return Table::Kind::kOrdinary;
  return relkind == "p" ? Table::Kind::kPartitioned : Table::Kind::kOther;
}

}  // namespace

std::string TableName::Quoted() const {
  return absl::StrCat(pg::QuoteIdentifier(schema), ".", pg::QuoteIdentifier(name));
}

std::string TableName::ToString() const { return absl::StrCat("\"", schema, ".", name, "\""); }

const Column* Table::FindColumn(absl::string_view column) const {
  for (const Column& candidate : columns) {
    if (candidate.name == column) return &candidate;
  }
  return nullptr;
}

std::string Table::OnlySql() const {
  return absl::StrCat(kind == Kind::kPartitioned ? "" : "ONLY ", name.Quoted());
}

absl::StatusOr<std::map<TableName, Table>> DescribeTables(pg::Connection& connection,
                                                          const std::vector<TableName>& names) {
  const std::vector<std::string> arrays = AsArrays(names);
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results,
                   connection.QueryAll({{kMembersSql, arrays},
                                        {absl::StrCat(kNamedSql, kColumnsSql), arrays},
                                        {absl::StrCat(kNamedSql, kIndexesSql), arrays}}));

  std::map<TableName, Table> tables;
  TablesByOid by_oid;
  std::vector<std::pair<Table*, Oid>> foreign_members;
  for (const pg::Row row : results[0].rows()) {
    const TableName name = {.schema = row.Text(1), .name = row.Text(2)};
    Table& table = tables[name];
    if (by_oid.emplace(row.ObjectId(0), &table).second) {
      table = {.oid = row.ObjectId(0),
               .name = name,
               .root_sql = TableName{row.Text(8), row.Text(9)}.Quoted(),
               .kind = KindOf(row.Text(3))};
    }
    if (row.Bool(5)) table.leaves.push_back(row.ObjectId(4));
    table.has_replica_triggers |= row.Bool(6);
    if (row.IsNull(7)) continue;
    // The owner of a partition counts only where the table's own has our rights.
    if (table.owner.role.empty() || row.ObjectId(4) == table.oid) table.owner.role = row.Text(7);
    foreign_members.emplace_back(&table, row.ObjectId(4));
  }
  AddColumns(results[1], by_oid);
  AddIndexes(results[2], by_oid);
  RETURN_IF_ERROR(FindOwnerCode(connection, foreign_members));
  return tables;
}

pg::Request ColumnTypesRequest(const std::vector<TableName>& names) {
  return {absl::StrCat(kNamedSql, R"(
      SELECT DISTINCT atttypid FROM pg_attribute
      WHERE attrelid = ANY (ARRAY(TABLE named)) AND attnum > 0 AND NOT attisdropped)"),
          AsArrays(names)};
}

pg::Request FingerprintRequest(const std::vector<TableName>& names) {
  return {.sql = kFingerprintSql, .parameters = AsArrays(names), .name = "pgbarge_fingerprint"};
}

absl::StatusOr<std::vector<TableName>> FindReferencingParents(pg::Connection& connection,
                                                              const std::vector<Oid>& leaves) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT n.nspname, c.relname
      FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
      WHERE c.relkind = 'p'
        AND c.oid IN (SELECT conrelid FROM pg_constraint WHERE confrelid = ANY ($1::oid[]))
        AND NOT EXISTS (SELECT FROM pg_partition_tree(c.oid)
                        WHERE isleaf AND relid <> ALL ($1::oid[])))",
                                                             {pg::ArrayLiteral(leaves)}));
  return Collect(result.rows(), [](const pg::Row& row) {
    return TableName{row.Text(0), row.Text(1)};
  });
}

}  // namespace pgbarge::catalog
