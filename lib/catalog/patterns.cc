#include "lib/catalog/patterns.h"

#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"

namespace pgbarge::catalog {
namespace {

absl::Status Malformed(absl::string_view text, absl::string_view problem) {
  return absl::InvalidArgumentError(absl::StrFormat("pattern %s %s", text, problem));
}

std::string Literal(char c) {
  return absl::StrContains("|*+?()[]{}.^$\\", c) ? std::string({'\\', c}) : std::string(1, c);
}

std::string Unquoted(char c) {
  if (c == '*') return ".*";
  if (c == '?') return ".";
  return c == '$' ? Literal(c) : std::string(1, absl::ascii_tolower(c));  // Names may hold a $.
}

constexpr const char* kMatchSql = R"(
    WITH RECURSIVE tree (oid) AS (
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
          AND current_database() ~ $1 AND nspname ~ $2 COLLATE "default"
          AND relname ~ $3 COLLATE "default"
          AND ($2 <> '' OR nspname = (
              SELECT nspname FROM pg_class other JOIN pg_namespace s ON s.oid = other.relnamespace
              WHERE other.relname = c.relname AND nspname = ANY ($4::name[])
              ORDER BY array_position($4, nspname) LIMIT 1))
        UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
              JOIN pg_class c ON c.oid = inhrelid WHERE relispartition)
    TABLE tree)";

}  // namespace

size_t FindUnquoted(absl::string_view text, absl::string_view symbols) {
  bool quoted = false;
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted) continue;
    if (depth <= 0 && absl::StrContains(symbols, text[i])) return i;
    if (text[i] == '{' || text[i] == '[') ++depth;
    if (text[i] == '}' || text[i] == ']') --depth;
  }
  return text.size();
}

std::vector<std::string> SplitPatterns(absl::string_view list) {
  std::vector<std::string> items;
  while (!list.empty()) {
    const size_t length = FindUnquoted(list, ",");
    const absl::string_view item = absl::StripAsciiWhitespace(list.substr(0, length));
    list = absl::ClippedSubstr(list, length + 1);
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

absl::StatusOr<Pattern> ParsePattern(absl::string_view text) {
  std::vector<std::string> parts(1);
  bool quoted = false;
  for (absl::string_view rest = text; !rest.empty();) {
    if (quoted && absl::ConsumePrefix(&rest, "\"\"")) {
      parts.back() += '"';
      continue;
    }
    const char c = rest.front();
    rest.remove_prefix(1);
    if (c == '"') {
      quoted = !quoted;
    } else if (!quoted && c == '.') {
      parts.emplace_back();
    } else {
      parts.back() += quoted ? Literal(c) : Unquoted(c);
    }
  }
  if (quoted) return Malformed(text, "has a double quote that is not closed");
  if (parts.size() > 3 || absl::c_linear_search(parts, "")) {
    return Malformed(
        text, "is neither TABLE nor SCHEMA.TABLE; put a name that has a dot in double quotes");
  }
  for (std::string& part : parts) part = absl::StrCat("^(", part, ")$");
  parts.insert(parts.begin(), 3 - parts.size(), "");
  return Pattern{
      .text = std::string(text), .database = parts[0], .schema = parts[1], .table = parts[2]};
}

absl::StatusOr<std::vector<Pattern>> ParsePatterns(absl::string_view list) {
  std::vector<Pattern> patterns;
  for (const std::string& text : SplitPatterns(list)) {
    ASSIGN_OR_RETURN(patterns.emplace_back(), ParsePattern(text));
  }
  return patterns;
}

bool AreEquivalent(const std::vector<Pattern>& a, const std::vector<Pattern>& b) {
  const auto meanings = [](const std::vector<Pattern>& patterns) {
    std::set<std::tuple<std::string, std::string>> expressions;
    for (const Pattern& pattern : patterns) expressions.emplace(pattern.schema, pattern.table);
    return expressions;
  };
  return meanings(a) == meanings(b);
}

bool IsSameSelection(const std::string& given, const std::string& remembered) {
  const auto patterns = ParsePatterns(given);
  const auto known = ParsePatterns(remembered);
  return patterns.ok() && known.ok() && (patterns->empty() || AreEquivalent(*patterns, *known));
}

absl::StatusOr<std::set<Oid>> Match(pg::Connection& connection, const Pattern& pattern) {
  // One string is one transaction, after which the session has its own search_path again.
  ASSIGN_OR_RETURN(const pg::Result path, connection.Execute(R"(
      SELECT pg_catalog.set_config('search_path', NULL, true);
      SELECT pg_catalog.current_schemas(true))"));
  const absl::StatusOr<pg::Result> result = connection.Query(
      kMatchSql, {pattern.database, pattern.schema, pattern.table, path.front().Text(0)});
  if (pg::SqlState(result.status()) == pg::sqlstate::kInvalidRegularExpression) {
    return Malformed(pattern.text,
                     absl::StrCat("is an ", result.status().message(),
                                  "; put a name that has special characters in double quotes"));
  }
  RETURN_IF_ERROR(result.status());
  return result->ObjectIds();
}

namespace {

// All that the patterns of one flag match. Complains of those that match none of
// `wanted`, or nothing at all if that is null.
absl::StatusOr<std::set<Oid>> MatchAll(pg::Connection& source, absl::string_view flag,
                                       const std::string& list, const std::set<Oid>* wanted,
                                       OnNoMatch on_no_match) {
  ASSIGN_OR_RETURN(const std::vector<Pattern> patterns, ParsePatterns(list));
  std::set<Oid> all;
  for (const Pattern& pattern : patterns) {
    ASSIGN_OR_RETURN(const std::set<Oid> matches, Annotate(Match(source, pattern), flag));
    all.insert(matches.begin(), matches.end());
    if (absl::c_any_of(matches,
                       [&](Oid oid) { return wanted == nullptr || wanted->contains(oid); })) {
      continue;
    }
    on_no_match(
        pattern,
        Refusal(absl::StrFormat("%s: pattern %s matches no table%s", flag, pattern.text,
                                matches.empty() ? "" : " that can be replicated"),
                matches.empty()
                    ? "Name the schema unless it is in the search_path, and put capitals in double "
                      "quotes, as in '\"Sales\".\"Orders\"'."
                    : "Only logged tables and their partitions can be."));
  }
  return all;
}

}  // namespace

absl::StatusOr<std::set<Oid>> Select(pg::Connection& source, const std::string& tables,
                                     const std::string& excluded_tables,
                                     const std::string& excluded_data, std::set<Oid> candidates,
                                     OnNoMatch on_no_match) {
  ASSIGN_OR_RETURN(const std::set<Oid> included,
                   MatchAll(source, "--tables", tables, &candidates, on_no_match));
  ASSIGN_OR_RETURN(const std::set<Oid> excluded,
                   MatchAll(source, "--exclude-tables", excluded_tables, nullptr, on_no_match));
  ASSIGN_OR_RETURN(const std::set<Oid> without_data,
                   MatchAll(source, "--exclude-table-data", excluded_data, nullptr, on_no_match));
  std::erase_if(candidates, [&](Oid oid) {
    return excluded.contains(oid) || without_data.contains(oid) ||
           !(tables.empty() || included.contains(oid));
  });
  return candidates;
}

}  // namespace pgbarge::catalog
