#include "lib/mapping/rules.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/catalog/tables.h"
#include "lib/pg/tokens.h"

namespace pgbarge::mapping {
namespace {

constexpr size_t kMaxNameBytes = 63;

absl::Status Expected(absl::string_view form, absl::string_view text) {
  return absl::InvalidArgumentError(absl::StrFormat("write %s, and not %s", form, text));
}

// Splits `text` at `offset`, which may be its end.
std::pair<std::string, std::string> SplitAt(absl::string_view text, size_t offset) {
  return {std::string(absl::StripAsciiWhitespace(text.substr(0, offset))),
          std::string(absl::StripAsciiWhitespace(absl::ClippedSubstr(text, offset + 1)))};
}

// Reads one name as SQL does.
absl::StatusOr<std::string> ParseName(const std::string& text) {
  const std::vector<pg::Token> tokens = pg::Tokenize(text);
  const bool is_word = tokens.size() == 1 && tokens[0].kind == pg::Token::Kind::kWord;
  const bool is_quoted = tokens.size() == 1 && tokens[0].kind == pg::Token::Kind::kQuotedName &&
                         text.size() > 2 && absl::c_count(text, '"') % 2 == 0;
  if (!(is_word || is_quoted) || tokens[0].text != text) {
    return Expected("one name, in double quotes if it has special characters",
                    text.empty() ? "nothing" : text);
  }
  std::string name = is_word ? absl::AsciiStrToLower(text) : pg::NameOf(tokens[0]);
  if (name.size() <= kMaxNameBytes) return name;
  return absl::InvalidArgumentError(
      absl::StrFormat("name %s is longer than %d bytes", text, kMaxNameBytes));
}

absl::StatusOr<std::string> ParseSchemaName(const std::string& text) {
  ASSIGN_OR_RETURN(std::string name, ParseName(text));
  if (!absl::StartsWith(name, "pg_") && name != "information_schema" &&
      name != catalog::kStateSchema && name != catalog::kCaptureSchema &&
      name != catalog::kFenceSchema)
    return name;
  return absl::InvalidArgumentError(
      absl::StrFormat("schema %s is reserved; choose another name", text));
}

absl::Status AddSchemaRename(const std::string& text, Rules& rules) {
  const auto [from, to] = SplitAt(text, catalog::FindUnquoted(text, "="));
  if (from.empty() || to.empty() || catalog::FindUnquoted(from, ".") < from.size())
    return Expected("OLD=NEW", text);
  Rename& rename = rules.schemas.emplace_back();
  ASSIGN_OR_RETURN(rename.pattern, catalog::ParsePattern(from));
  return Store(ParseSchemaName(to), rename.schema);
}

absl::Status AddTableRename(const std::string& text, Rules& rules) {
  const auto [from, to] = SplitAt(text, catalog::FindUnquoted(text, "="));
  if (from.empty() || to.empty()) return Expected("SCHEMA.OLD=SCHEMA.NEW", text);
  Rename& rename = rules.tables.emplace_back();
  ASSIGN_OR_RETURN(rename.pattern, catalog::ParsePattern(from));
  std::string name = to;
  if (const size_t dot = catalog::FindUnquoted(to, "."); dot < to.size()) {
    ASSIGN_OR_RETURN(rename.schema, ParseSchemaName(SplitAt(to, dot).first));
    name = SplitAt(to, dot).second;
  }
  return name == "*" ? absl::OkStatus() : Store(ParseName(name), rename.name);
}

// The text goes between parentheses into a statement, which it must not be able to leave.
bool IsOneExpression(const std::string& condition) {
  const std::string enclosed = "(" + condition + ")";
  const std::vector<pg::Token> tokens = pg::Tokenize(enclosed);
  return tokens.size() > 2 && tokens.back().Is(")") && tokens.back().depth == 0 &&
         tokens.back().text.end() == enclosed.data() + enclosed.size() &&
         std::all_of(tokens.begin() + 1, tokens.end() - 1,
                     [](const pg::Token& token) { return token.depth > 0 && !token.Is(";"); });
}

absl::Status AddRowFilter(const std::string& text, Rules& rules) {
  const size_t colon = catalog::FindUnquoted(text, ":='(<>");
  const auto [list, rest] = SplitAt(text, colon);
  if (colon == text.size() || text[colon] != ':' || list.empty() || absl::StartsWith(rest, ":")) {
    return Expected("TABLES: CONDITION, as in 'sales.*: tenant_id = 7'", text);
  }
  const std::string condition(absl::StripSuffix(rest, ";"));
  if (!IsOneExpression(condition)) {
    return Expected(
        "one condition after the colon, with its quotes and parentheses closed and no comment",
        text);
  }
  ASSIGN_OR_RETURN(const std::vector<catalog::Pattern> patterns, catalog::ParsePatterns(list));
  for (const catalog::Pattern& pattern : patterns)
    rules.filters.rows.push_back({pattern, condition});
  return absl::OkStatus();
}

// A part that is left out matches everything, so that no secret escapes by being in another schema.
absl::Status AddExcludedColumn(const std::string& text, Rules& rules) {
  std::vector<std::string> parts;
  for (absl::string_view rest = text; !rest.empty();) {
    const size_t dot = catalog::FindUnquoted(rest, ".");
    parts.emplace_back(rest.substr(0, dot));
    rest = absl::ClippedSubstr(rest, dot + 1);
  }
  if (parts.size() > 3 || absl::EndsWith(text, ".")) return Expected("SCHEMA.TABLE.COLUMN", text);
  parts.insert(parts.begin(), 3 - parts.size(), "*");
  ASSIGN_OR_RETURN(catalog::Pattern tables, catalog::ParsePattern(parts[0] + "." + parts[1]));
  ASSIGN_OR_RETURN(const catalog::Pattern column, catalog::ParsePattern(parts[2]));
  tables.text = text;
  rules.filters.columns.push_back({tables, column.table});
  return absl::OkStatus();
}

absl::Status AddExcludedData(const std::string& text, Rules& rules) {
  absl::StrAppend(&rules.filters.excluded_data, text, ",");
  return catalog::ParsePattern(text).status();
}

bool IsUuid(absl::string_view text) {
  std::string form(text);
  absl::c_replace_if(form, absl::ascii_isxdigit, '0');
  return form == "00000000-0000-0000-0000-000000000000";
}

absl::Status AddShare(const std::string& text, Rules& rules) {
  auto [column, value] = SplitAt(text, catalog::FindUnquoted(text, "="));
  ShareRule& rule = rules.shares.emplace_back();
  if (const size_t colon = catalog::FindUnquoted(column, ":"); colon < column.size()) {
    ASSIGN_OR_RETURN(rule.tables, catalog::ParsePatterns(SplitAt(column, colon).first));
    column = SplitAt(column, colon).second;
  }
  const bool is_quoted = value.size() >= 2 && value.front() == '\'' && value.back() == '\'';
  if (value.empty() || (!is_quoted && value.find_first_of("=,'\"") != std::string::npos)) {
    return Expected("COLUMN=VALUE, with the value in single quotes if it has special characters",
                    text);
  }
  ASSIGN_OR_RETURN(rule.share.column, ParseName(column));
  if (is_quoted) value = absl::StrReplaceAll(value.substr(1, value.size() - 2), {{"''", "'"}});
  int64_t number = 0;
  const bool is_integer =
      !is_quoted && absl::SimpleAtoi(value, &number) && absl::StrCat(number) == value;
  rule.share.type = is_integer ? "bigint" : "text";
  if (IsUuid(value)) {
    rule.share.type = "uuid";
    absl::AsciiStrToLower(&value);
  }
  rule.share.value = value;
  return absl::OkStatus();
}

}  // namespace

Flags Normalized(Flags flags) {
  for (const FlagKind& kind : kFlagKinds) {
    std::set<std::string> items;
    for (const std::string& value : flags.*kind.values) {
      for (const std::string& item :
           kind.is_list ? catalog::SplitPatterns(value) : std::vector{value}) {
        items.emplace(absl::StripAsciiWhitespace(item));
      }
    }
    items.erase("");
    (flags.*kind.values).assign(items.begin(), items.end());
  }
  return flags;
}

std::vector<std::string> ToArguments(const Flags& flags) {
  std::vector<std::string> arguments;
  for (const FlagKind& kind : kFlagKinds) {
    for (const std::string& value : flags.*kind.values)
      arguments.push_back(absl::StrCat(kind.name, "=", value));
  }
  return arguments;
}

Flags FromArguments(const std::vector<std::string>& arguments) {
  Flags flags;
  for (const FlagKind& kind : kFlagKinds) {
    for (absl::string_view argument : arguments) {
      if (absl::ConsumePrefix(&argument, absl::StrCat(kind.name, "=")))
        (flags.*kind.values).emplace_back(argument);
    }
  }
  return flags;
}

absl::StatusOr<Rules> ParseRules(const Flags& flags) {
  // In the order of kFlagKinds.
  constexpr std::array kParsers = {AddSchemaRename,   AddTableRename,  AddRowFilter,
                                   AddExcludedColumn, AddExcludedData, AddShare};
  Rules rules;
  for (size_t i = 0; i < kFlagKinds.size(); ++i) {
    for (const std::string& value : flags.*kFlagKinds[i].values) {
      RETURN_IF_ERROR(Annotate(kParsers[i](value, rules), kFlagKinds[i].name));
    }
  }
  return rules;
}

}  // namespace pgbarge::mapping
