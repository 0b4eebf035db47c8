#include "lib/pg/tokens.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "lib/pg/connection_string.h"

namespace pgbarge::pg {
namespace {

bool IsWordByte(char byte) {
  return absl::ascii_isalnum(byte) || byte == '_' || !absl::ascii_isascii(byte);
}

// The following functions return the length of what `sql` starts with. What is not closed runs to
// the end.

size_t QuotedLength(absl::string_view sql, bool has_escapes) {
  for (size_t i = 1; i < sql.size(); ++i) {
    const bool is_quote = sql[i] == sql[0];
    if (is_quote && (i + 1 == sql.size() || sql[i + 1] != sql[0])) return i + 1;
    if (is_quote || (has_escapes && sql[i] == '\\')) ++i;
  }
  return sql.size();
}

// 0 if the dollar sign opens no literal.
size_t DollarQuotedLength(absl::string_view sql) {
  const size_t tag = std::find_if_not(sql.begin() + 1, sql.end(), IsWordByte) - sql.begin();
  if (tag == sql.size() || sql[tag] != '$' || absl::ascii_isdigit(sql[1])) return 0;
  const size_t close = sql.find(sql.substr(0, tag + 1), tag + 1);
  return close == absl::string_view::npos ? sql.size() : close + tag + 1;
}

// 0 for anything but white space or a comment. Block comments nest.
size_t BlankLength(absl::string_view sql) {
  if (absl::StartsWith(sql, "--")) return std::min(sql.find_first_of("\r\n"), sql.size());
  if (!absl::StartsWith(sql, "/*")) return absl::ascii_isspace(sql[0]) ? 1 : 0;
  size_t length = 2;
  for (int open = 1; open > 0 && length < sql.size();) {
    const absl::string_view pair = sql.substr(length, 2);
    const int change = static_cast<int>(pair == "/*") - static_cast<int>(pair == "*/");
    open += change;
    length += change == 0 ? 1 : 2;
  }
  return length;
}

Token FirstToken(absl::string_view sql) {
  using Kind = Token::Kind;
  if (sql[0] == '"') return {Kind::kQuotedName, sql.substr(0, QuotedLength(sql, false))};
  if (sql[0] == '\'') return {Kind::kLiteral, sql.substr(0, QuotedLength(sql, false))};
  if (absl::StartsWithIgnoreCase(sql, "e'")) {
    return {Kind::kLiteral, sql.substr(0, 1 + QuotedLength(sql.substr(1), true))};
  }
  if (const size_t length = sql[0] == '$' ? DollarQuotedLength(sql) : 0; length > 0) {
    return {Kind::kLiteral, sql.substr(0, length)};
  }
  if (!IsWordByte(sql[0])) return {Kind::kSymbol, sql.substr(0, 1)};
  const auto is_inside = [](char byte) { return IsWordByte(byte) || byte == '$'; };
  return {Kind::kWord,
          sql.substr(0, std::find_if_not(sql.begin(), sql.end(), is_inside) - sql.begin())};
}

}  // namespace

bool Token::Is(absl::string_view word) const { return absl::EqualsIgnoreCase(text, word); }

std::vector<Token> Tokenize(absl::string_view sql) {
  std::vector<Token> tokens;
  int depth = 0;
  while (!sql.empty()) {
    if (const size_t blank = BlankLength(sql); blank > 0) {
      sql.remove_prefix(blank);
      continue;
    }
    Token& token = tokens.emplace_back(FirstToken(sql));
    if (token.Is(")")) --depth;
    token.depth = depth;
    if (token.Is("(")) ++depth;
    sql.remove_prefix(token.text.size());
  }
  return tokens;
}

std::string HideSecrets(absl::string_view sql) {
  std::string shown;
  std::optional<int> options_depth;
  for (const Token& token : Tokenize(sql)) {
    if (token.depth == options_depth && !token.Is("(")) options_depth.reset();
    if (!options_depth && token.Is("OPTIONS")) options_depth = token.depth;
    if (token.kind != Token::Kind::kLiteral || !(options_depth || MayHoldPassword(token.text))) {
      continue;
    }
    const size_t start = token.text.data() - sql.data();
    absl::StrAppend(&shown, sql.substr(0, start), "'[hidden]'");
    sql.remove_prefix(start + token.text.size());
  }
  return absl::StrCat(shown, sql);
}

std::string NameOf(const Token& token) {
  if (token.kind != Token::Kind::kQuotedName) return std::string(token.text);
  return absl::StrReplaceAll(token.text.substr(1, token.text.size() - 2), {{"\"\"", "\""}});
}

std::string ShownQuery(absl::string_view query) {
  constexpr size_t kMaxBytes = 200;
  query = absl::StripAsciiWhitespace(query);
  size_t shown = std::min(query.size(), kMaxBytes);
  if (MayHoldPassword(query)) shown = std::min(shown, query.find_first_of("'$"));
  // A character of UTF-8 is not cut in two.
  while (shown > 0 && shown < query.size() && (query[shown] & 0xC0) == 0x80) --shown;
  return absl::StrCat(query.substr(0, shown), shown < query.size() ? "..." : "");
}

}  // namespace pgbarge::pg
