#include "lib/tablesync/entry_sql.h"

#include <algorithm>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::tablesync {
namespace {

// As in "FUNCTION public.f(integer)", or empty. The archive spells that only in its DROP statement.
std::string DroppedObject(const TocEntry& entry) {
  absl::string_view object = absl::StripAsciiWhitespace(entry.drop_sql);
  if (entry.type == "SCHEMA") return "SCHEMA " + pg::QuoteIdentifier(entry.tag);
  if (!absl::ConsumePrefix(&object, "DROP ") || !absl::ConsumeSuffix(&object, ";")) return "";
  return std::string(absl::StripSuffix(object, " CASCADE"));
}

using Tokens = absl::Span<const pg::Token>;

absl::string_view TextOf(Tokens tokens) {
  return {tokens.front().text.data(),
          static_cast<size_t>(tokens.back().text.end() - tokens.front().text.begin())};
}

// The runs of tokens between each `separator` at `depth`, but for empty ones.
std::vector<Tokens> Split(Tokens tokens, absl::string_view separator, int depth) {
  std::vector<Tokens> parts;
  while (!tokens.empty()) {
    const auto* const end = absl::c_find_if(tokens, [&](const pg::Token& token) {
      return token.depth == depth && token.Is(separator);
    });
    const size_t size = end - tokens.begin();
    if (size > 0) parts.push_back(tokens.first(size));
    tokens.remove_prefix(std::min(size + 1, tokens.size()));
  }
  return parts;
}

// The index of the first token outside parentheses that is one of `words`, or else the size.
size_t Find(Tokens tokens, std::initializer_list<absl::string_view> words) {
  return absl::c_find_if(tokens,
                         [&](const pg::Token& token) {
                           return token.depth == 0 &&
                                  absl::c_any_of(words, [&](auto word) { return token.Is(word); });
                         }) -
         tokens.begin();
}

// `sql` with `items`, which were listed in it, and with commas between them, in place of `list`.
std::string WithList(absl::string_view sql, absl::string_view list,
                     const std::vector<Tokens>& items) {
  const size_t start = list.data() - sql.data();
  return absl::StrCat(
      sql.substr(0, start),
      absl::StrJoin(items, ", ",
                    [](std::string* out, Tokens item) { absl::StrAppend(out, TextOf(item)); }),
      sql.substr(start + list.size()));
}

// PostgreSQL 17 has added that privilege.
std::string WithoutMaintain(const std::string& sql) {
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  std::string kept;
  for (const Tokens statement : Split(tokens, ";", 0)) {
    const size_t first = Find(statement, {"GRANT", "REVOKE"}) + 1;
    const size_t end = Find(statement, {"ON"});
    if (first >= end) {
      absl::StrAppend(&kept, TextOf(statement), ";\n");
      continue;
    }
    const Tokens list = statement.subspan(first, end - first);
    std::vector<Tokens> privileges = Split(list, ",", 0);
    std::erase_if(privileges, [](Tokens privilege) { return privilege.back().Is("MAINTAIN"); });
    if (privileges.empty()) continue;
    absl::StrAppend(&kept, WithList(TextOf(statement), TextOf(list), privileges), ";\n");
  }
  return kept;
}

// pg_dump repeats a grant that a grantee has passed on under SET SESSION AUTHORIZATION, which takes
// a superuser. SET ROLE gives the same grantor, and takes only membership.
std::string WithSetRole(const std::string& sql) {
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  std::string changed;
  const char* copied = sql.data();
  for (const Tokens statement : Split(tokens, ";", 0)) {
    if (statement.size() < 3 || !statement[1].Is("SESSION") || !statement[2].Is("AUTHORIZATION"))
      continue;
    changed.append(copied, statement[1].text.begin()).append("ROLE");
    copied = statement[2].text.end();
  }
  return changed + copied;
}

// PostgreSQL 18 lists an inherited column's NOT NULL among the table's constraints, as in
// "CONSTRAINT name NOT NULL column".
std::string WithoutNotNullConstraints(const TocEntry& table) {
  const std::vector<pg::Token> tokens = pg::Tokenize(table.sql);
  const Tokens rest = Tokens(tokens).subspan(std::min(Find(tokens, {"("}) + 1, tokens.size()));
  const Tokens list = rest.first(Find(rest, {")"}));
  std::vector<Tokens> elements = Split(list, ",", 1);
  std::string alterations;
  std::erase_if(elements, [&](Tokens element) {
    if (element.size() > 2 && element[0].Is("CONSTRAINT")) element.remove_prefix(2);
    if (element.size() < 3 || !element[0].Is("NOT") || !element[1].Is("NULL")) return false;
    absl::StrAppend(&alterations, "ALTER TABLE ",
                    catalog::TableName{table.schema, table.tag}.Quoted(), " ALTER ",
                    element[2].text, " SET NOT NULL;\n");
    return true;
  });
  return alterations.empty() ? table.sql
                             : WithList(table.sql, TextOf(list), elements) + alterations;
}

}  // namespace

std::string CreateSql(const TocEntry& entry, int target_version, bool in_its_tablespace) {
  std::string sql;
  if (in_its_tablespace) {
    sql = "SET LOCAL default_tablespace = " + pg::QuoteLiteral(entry.tablespace) + ";\n";
  }
  if (!entry.access_method.empty() && entry.access_method != "heap") {
    sql +=
        "SET LOCAL default_table_access_method = " + pg::QuoteLiteral(entry.access_method) + ";\n";
  }
  if (entry.IsOneOf({"ACL", "DEFAULT ACL"})) {
    return sql + WithSetRole(target_version < 170000 ? WithoutMaintain(entry.sql) : entry.sql);
  }
  const bool may_list_not_null = target_version < 180000 && entry.type == "TABLE";
  return sql + (may_list_not_null ? WithoutNotNullConstraints(entry) : entry.sql);
}

bool FiresDuringReplication(const TocEntry& entry) {
  if (!entry.IsOneOf({"TRIGGER", "RULE", "EVENT TRIGGER"})) return false;
  const std::vector<pg::Token> tokens = pg::Tokenize(entry.sql);
  for (const Tokens statement : Split(tokens, ";", 0)) {
    for (size_t i = 1; i < statement.size(); ++i) {
      const pg::Token& before = statement[i - 1];
      if (statement[0].Is("ALTER") && before.Is("ENABLE") &&
          (statement[i].Is("ALWAYS") || statement[i].Is("REPLICA"))) {
        return true;
      }
      if (entry.type == "EVENT TRIGGER" && before.Is("ON") && statement[i].Is("login")) return true;
    }
  }
  return false;
}

std::string OwnerSql(const TocEntry& entry) {
  const std::string object = DroppedObject(entry);
  if (entry.owner.empty() || object.empty() ||
      entry.IsOneOf({"INDEX", "TRIGGER", "RULE", "POLICY", "USER MAPPING"})) {
    return "";
  }
  return absl::StrCat("ALTER ", object, " OWNER TO ", pg::QuoteIdentifier(entry.owner), ";\n");
}

std::string RevokeSql(const TocEntry& entry, std::set<std::string> grantees) {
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

std::string WithRenamedTables(const std::string& sql, const Renames& renames) {
  // After any other word, the name may be that of a function or a type.
  constexpr auto kBeforeTable =
      std::to_array({"TABLE", "ONLY", "ON", "REFERENCES", "FROM", "JOIN", "TO", "INTO", "UPDATE",
                     "COLUMN", "PARTITION", "ANALYZE"});
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  std::string renamed;
  const char* copied = sql.data();
  for (size_t i = 1; i + 2 < tokens.size(); ++i) {
    const auto found = renames.find({pg::NameOf(tokens[i]), pg::NameOf(tokens[i + 2])});
    if (found == renames.end() || !tokens[i + 1].Is(".") ||
        absl::c_none_of(kBeforeTable, [&](const char* word) { return tokens[i - 1].Is(word); })) {
      continue;
    }
    renamed.append(copied, tokens[i].text.begin()).append(found->second.Quoted());
    copied = tokens[i + 2].text.end();
  }
  return renamed + copied;
}

}  // namespace pgbarge::tablesync
