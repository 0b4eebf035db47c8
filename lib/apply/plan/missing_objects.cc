#include "lib/apply/plan/missing_objects.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/table_signature.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"

namespace pgbarge::apply {
namespace {

// Selects for each of the columns $2 of table $1 the statements that add it to table $3. The rows
// that are there get the value that the source's got, and only then does the default apply.
constexpr const char* kAddColumnsSql = R"(
    SELECT attname, attnum, reltype, concat(
        'ALTER TABLE ', $3::text, ' ADD COLUMN ', quote_ident(attname), ' ',
        coalesce(serial, format_type(atttypid, atttypmod)),
        ' COLLATE ' || nullif(nullif(attcollation, typcollation), 0)::regcollation,
        CASE WHEN serial IS NOT NULL THEN ''
             WHEN attgenerated <> '' THEN format(' GENERATED ALWAYS AS (%s) STORED', expression)
             WHEN attidentity <> '' THEN format(' GENERATED %s AS IDENTITY',
                 CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END)
             WHEN atthasmissing THEN ' DEFAULT ' || quote_literal(array_to_string(attmissingval, ''))
             ELSE ' DEFAULT ' || expression END,
        -- Without a default, the rows get their values from changes that are still to come.
        CASE WHEN attnotnull AND (atthasmissing OR atthasdef OR attidentity <> '')
             THEN ' NOT NULL' END, ';',
        CASE WHEN atthasmissing AND attgenerated = '' AND attidentity = '' THEN format(
            ' ALTER TABLE %s ALTER COLUMN %I %s;', $3, attname,
            coalesce('SET DEFAULT ' || expression, 'DROP DEFAULT')) END),
        (SELECT format(
             'BEGIN CREATE TYPE %s AS ENUM (%s); EXCEPTION WHEN duplicate_object THEN END',
             enumtypid::regtype, string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
         FROM pg_enum WHERE enumtypid IN (t.oid, typelem) GROUP BY enumtypid)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN LATERAL (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                       WHERE adrelid = c.oid AND adnum = attnum) d (expression) ON true
    LEFT JOIN LATERAL (
        SELECT CASE typname WHEN 'int2' THEN 'smallserial' WHEN 'int4' THEN 'serial'
                            WHEN 'int8' THEN 'bigserial' END
        FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = c.tableoid AND refobjsubid = attnum AND deptype = 'a'
          AND refobjid = coalesce(pg_partition_root(c.oid), c.oid) LIMIT 1)
        s (serial) ON true
    WHERE c.oid = $1 AND attname = ANY ($2) AND NOT attisdropped ORDER BY attnum)";

}  // namespace

std::string RenameTableSql(const catalog::TableName& from, const catalog::TableName& to) {
  std::vector<std::string> statements;
  if (from.name != to.name) {
    statements.push_back(absl::StrFormat("ALTER TABLE %s RENAME TO %s;", from.Quoted(),
                                         pg::QuoteIdentifier(to.name)));
  }
  if (from.schema != to.schema) {
    statements.push_back(absl::StrFormat(
        "CREATE SCHEMA IF NOT EXISTS %1$s; ALTER TABLE %2$s SET SCHEMA %1$s;",
        pg::QuoteIdentifier(to.schema), catalog::TableName{from.schema, to.name}.Quoted()));
  }
  return absl::StrJoin(statements, " ");
}

absl::Status MissingTable(const catalog::TableName& name, const state::TableRecord* known,
                          const mapping::TableMapping& mapping) {
  const std::string problem =
      absl::StrFormat("table %s does not exist on the target", name.ToString());
  if (known == nullptr || mapping.TargetTable(known->name) == name || known->name.name.empty()) {
    return Refusal(problem,
                   "Create it there, with the rows that the source had before these changes. "
                   "pg_dump --schema-only prints its definition.");
  }
  return Refusal(absl::StrCat(problem, ", as the source has renamed ", known->name.ToString()),
                 "Run on the target: " + RenameTableSql(mapping.TargetTable(known->name), name));
}

absl::StatusOr<std::string> MissingColumnsSql(pg::Connection& source, Oid table,
                                              const std::vector<std::string>& columns,
                                              const catalog::Table& target,
                                              const state::TableRecord* known,
                                              const mapping::TableMapping& mapping) {
  // The table has its target name already, so it is put in after the others have got theirs.
  constexpr const char* kTable = "\x01";
  ASSIGN_OR_RETURN(
      const std::vector<pg::Result> results,
      source.QueryAll({{kAddColumnsSql, {absl::StrCat(table), pg::ArrayLiteral(columns), kTable}},
                       {"SELECT hashtext(name), name FROM unnest($1::text[]) name",
                        {pg::ArrayLiteral(Collect(target.columns, &catalog::Column::name))}}}));
  std::vector<std::string> statements;
  for (const pg::Row column : results[0].rows()) {
    const std::string former_hash =
        known == nullptr ? ""
                         : catalog::ColumnNameHash(known->storage, column.ObjectId(2),
                                                   static_cast<int>(column.Int(1)));
    const std::vector<pg::Row> names = results[1].rows();
    const auto former =
        absl::c_find_if(names, [&](const pg::Row& name) { return name.Text(0) == former_hash; });
    // A rename goes first, as a new column may have taken the old name.
    if (former == names.end()) {
      const std::string type = mapping::TargetSql(mapping, column.Text(4));
      statements.push_back((type.empty() ? "" : "DO " + pg::QuoteLiteral(type) + "; ") +
                           absl::StrReplaceAll(mapping::TargetSql(mapping, column.Text(3)),
                                               {{kTable, target.root_sql}}));
    } else {
      statements.insert(statements.begin(),
                        absl::StrFormat("ALTER TABLE %s RENAME COLUMN %s TO %s;", target.root_sql,
                                        pg::QuoteIdentifier(former->Text(1)),
                                        pg::QuoteIdentifier(column.Text(0))));
    }
  }
  return statements.size() == columns.size() ? absl::StrJoin(statements, " ") : "";
}

absl::Status MissingColumns(pg::Connection& source, Oid table,
                            const std::vector<std::string>& columns, const catalog::Table& target,
                            const state::TableRecord* known, const mapping::TableMapping& mapping) {
  ASSIGN_OR_RETURN(const std::string sql,
                   MissingColumnsSql(source, table, columns, target, known, mapping));
  const std::string problem =
      absl::StrFormat("table %s on the target has no column \"%s\"", target.name.ToString(),
                      absl::StrJoin(columns, "\", \""));
  if (!sql.empty()) return Refusal(problem, "Run on the target: " + sql);
  return Refusal(problem,
                 "The source has renamed or dropped a column since this change. Add it to the "
                 "target as it was then, and repeat the later DDL once pgbarge asks for it.");
}

}  // namespace pgbarge::apply
