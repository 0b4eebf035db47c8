#include "lib/clone/entry_sql.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/pg/quote.h"

namespace pgbarge::clone {
namespace {

// As in "FUNCTION public.f(integer)", or empty. The archive spells that only in its DROP statement.
std::string DroppedObject(const Entry& entry) {
  absl::string_view object = absl::StripAsciiWhitespace(entry.drop_sql);
  if (entry.type == "SCHEMA") return "SCHEMA " + pg::QuoteIdentifier(entry.tag);
  if (!absl::ConsumePrefix(&object, "DROP ") || !absl::ConsumeSuffix(&object, ";")) return "";
  return std::string(absl::StripSuffix(object, " CASCADE"));
}

// pg_dump writes one grant on each line, and one column or constraint.
std::vector<std::string> Lines(const std::string& sql) { return absl::StrSplit(sql, '\n'); }

std::string WithoutMaintain(const std::string& sql) {
  std::vector<std::string> lines = Lines(sql);
  std::erase_if(lines, [](const std::string& line) {
    return absl::StrContains(line, "GRANT MAINTAIN ON ") ||
           absl::StrContains(line, "REVOKE MAINTAIN ON ");
  });
  return absl::StrReplaceAll(absl::StrJoin(lines, "\n"),
                             {{",MAINTAIN,", ","}, {",MAINTAIN ON ", " ON "}, {" MAINTAIN,", " "}});
}

// PostgreSQL 18 lists an inherited column's NOT NULL among the table's constraints.
std::string WithoutNotNullConstraints(const Entry& table) {
  constexpr absl::string_view kNotNull = " NOT NULL ";
  std::vector<std::string> kept;
  std::string alterations;
  for (const std::string& line : Lines(table.sql)) {
    const size_t words = absl::string_view(line).find(kNotNull);
    const bool is_named =
        absl::StartsWith(line, "    CONSTRAINT ") && !absl::StrContains(line, " CHECK (");
    if (words == std::string::npos || !(is_named || absl::StartsWith(line, "    NOT NULL "))) {
      kept.push_back(line);
      continue;
    }
    absl::string_view column = absl::string_view(line).substr(words + kNotNull.size());
    if (!absl::ConsumeSuffix(&column, ",") && absl::EndsWith(kept.back(), ","))
      kept.back().pop_back();
    absl::StrAppend(&alterations, "ALTER TABLE ",
                    catalog::TableName{table.schema, table.tag}.Quoted(), " ALTER ",
                    absl::StripSuffix(column, " NO INHERIT"), " SET NOT NULL;\n");
  }
  return absl::StrJoin(kept, "\n") + alterations;
}

}  // namespace

std::string CreateSql(const Entry& entry, int target_version, bool in_its_tablespace) {
  std::string sql;
  if (in_its_tablespace) {
    sql = "SET LOCAL default_tablespace = " + pg::QuoteLiteral(entry.tablespace) + ";\n";
  }
  if (!entry.access_method.empty() && entry.access_method != "heap") {
    sql +=
        "SET LOCAL default_table_access_method = " + pg::QuoteLiteral(entry.access_method) + ";\n";
  }
  if (target_version < 170000 && entry.IsOneOf({"ACL", "DEFAULT ACL"})) {
    return sql + WithoutMaintain(entry.sql);
  }
  const bool may_list_not_null = target_version < 180000 && entry.type == "TABLE";
  return sql + (may_list_not_null ? WithoutNotNullConstraints(entry) : entry.sql);
}

std::string OwnerSql(const Entry& entry) {
  const std::string object = DroppedObject(entry);
  if (entry.owner.empty() || object.empty() ||
      entry.IsOneOf({"INDEX", "TRIGGER", "RULE", "POLICY", "USER MAPPING"})) {
    return "";
  }
  return absl::StrCat("ALTER ", object, " OWNER TO ", pg::QuoteIdentifier(entry.owner), ";\n");
}

std::string RevokeSql(const Entry& entry, std::set<std::string> grantees) {
  std::string object;
  if (entry.IsOneOf({"TABLE", "VIEW", "MATERIALIZED VIEW", "SEQUENCE"})) {
    object = catalog::TableName{entry.schema, entry.tag}.Quoted();
  } else if (entry.IsOneOf({"SCHEMA", "FUNCTION", "PROCEDURE", "TYPE", "DOMAIN"})) {
    object = DroppedObject(entry);
    if (entry.type != "SCHEMA") grantees.erase("PUBLIC");
  }
  if (object.empty() || grantees.empty()) return "";
  return absl::StrCat("REVOKE ALL ON ", object, " FROM ", absl::StrJoin(grantees, ", "), ";\n");
}

}  // namespace pgbarge::clone
