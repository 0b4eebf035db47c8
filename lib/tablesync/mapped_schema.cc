#include "lib/tablesync/mapped_schema.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::tablesync {
namespace {

// Dropping a column also drops the checks and generated columns in CREATE TABLE that read it.
std::string ColumnChangesSql(const TocEntry& table, const mapping::TableMapping& mapping,
                             const std::vector<source::HiddenObject>& hidden) {
  const catalog::TableName name = {table.schema, table.tag};
  std::string sql;
  for (const source::HiddenObject& column : hidden) {
    if (column.column == 0 || catalog::Address(column.catalog, column.oid) != table.address)
      continue;
    absl::StrAppendFormat(&sql, "ALTER TABLE %s DROP COLUMN IF EXISTS %s CASCADE;\n", name.Quoted(),
                          pg::Tokenize(column.identity).back().text);
  }
  for (const mapping::Share& share : mapping.FilledSharesOf(name)) {
    absl::StrAppendFormat(&sql, "ALTER TABLE %s ADD COLUMN IF NOT EXISTS %s %s NOT NULL;\n",
                          name.Quoted(), pg::QuoteIdentifier(share.column), share.type);
  }
  return sql;
}

void MapEntry(const mapping::TableMapping& mapping, TocEntry& entry) {
  entry.sql = mapping::TargetSql(mapping, entry.sql);
  entry.drop_sql = mapping::TargetSql(mapping, entry.drop_sql);
  if (entry.type == "SCHEMA") {
    entry.tag = mapping.TargetSchema(entry.tag);
    // Several schemas may become one.
    constexpr absl::string_view kCreate = "CREATE SCHEMA ";
    if (mapping.renames() && absl::StartsWith(entry.sql, kCreate))
      entry.sql.insert(kCreate.size(), "IF NOT EXISTS ");
  } else if (entry.IsOneOf({"TABLE", "VIEW", "MATERIALIZED VIEW", "SEQUENCE", "INDEX", "CONSTRAINT",
                            "INDEX ATTACH"})) {
    // A constraint's tag is the name of its table, a space, and its own.
    const size_t space = entry.type == "CONSTRAINT" ? entry.tag.rfind(' ') + 1 : 0;
    const catalog::TableName name = mapping.TargetName({entry.schema, entry.tag.substr(space)});
    entry.schema = name.schema;
    entry.tag = entry.tag.substr(0, space) + name.name;
  } else {
    entry.schema = mapping.TargetSchema(entry.schema);
  }
}

}  // namespace

void MapSchema(const mapping::TableMapping& mapping,
               const std::vector<source::HiddenObject>& hidden, SourceSchema& schema) {
  const std::set<std::string> identities = CollectSet(hidden, &source::HiddenObject::identity);
  // Only its tag tells which column a comment or a grant is on.
  std::erase_if(schema.entries, [&](const TocEntry& entry) {
    absl::string_view column = entry.tag;
    return absl::ConsumePrefix(&column, "COLUMN ") &&
           identities.contains(absl::StrCat(pg::QuoteIfNeeded(entry.schema), ".", column));
  });
  for (TocEntry& entry : schema.entries) {
    if (entry.type == "TABLE") entry.sql += ColumnChangesSql(entry, mapping, hidden);
    // An extension stays in its schema.
    if (mapping.reshapes() && entry.type != "EXTENSION") MapEntry(mapping, entry);
  }
  for (auto& [address, index] : schema.large_indexes) {
    index.build_sql = mapping::TargetSql(mapping, index.build_sql);
    index.adopt_sql = mapping::TargetSql(mapping, index.adopt_sql);
  }
}

}  // namespace pgbarge::tablesync
