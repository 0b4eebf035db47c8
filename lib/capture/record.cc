#include "lib/capture/record.h"

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/pg/tokens.h"

namespace pgbarge::capture {
namespace {

template <typename T>
std::vector<T> ListOf(const Json& object, const std::string& key) {
  const Json& list = Member(object, key);
  return list.is_array() ? list.get<std::vector<T>>() : std::vector<T>();
}

TableNews ParseTable(const Json& table, const std::string& slot) {
  const Json& reader = Member(Member(table, "readers"), slot);
  return {.oid = OidOf(table, "oid"),
          .name = {TextOf(table, "schema"), TextOf(table, "name")},
          .is_partitioned = IsSet(table, "is_partitioned"),
          .is_selected = !reader.is_null(),
          .sent_as = OidOf(reader, "sent_as"),
          .member = OidOf(reader, "member"),
          .has_joined = IsSet(reader, "has_joined"),
          .is_filtered = IsSet(reader, "is_filtered"),
          .is_whole = IsSet(table, "is_whole"),
          .ancestors = ListOf<Oid>(table, "ancestors"),
          .is_filled = IsSet(table, "is_filled"),
          .is_empty = IsSet(table, "is_empty"),
          .is_inline = IsSet(table, "is_inline"),
          .rows = Member(table, "rows").is_number_unsigned() ? table["rows"].get<uint64_t>() : 0,
          .indexes = ListOf<std::string>(table, "indexes")};
}

// A command tag leaves out the words that qualify a statement, as in CREATE OR REPLACE AGGREGATE.
bool HasTag(absl::Span<const pg::Token> statement, const std::string& tag) {
  for (const absl::string_view word : absl::StrSplit(tag, ' ')) {
    while (!statement.empty() &&
           absl::c_any_of(std::array{"OR", "REPLACE", "DEFAULT", "TRUSTED", "PROCEDURAL"},
                          [&](const char* qualifier) { return statement[0].Is(qualifier); })) {
      statement.remove_prefix(1);
    }
    if (statement.empty() || !statement[0].Is(word)) return false;
    statement.remove_prefix(1);
  }
  return true;
}

}  // namespace

absl::StatusOr<Record> ParseRecord(absl::string_view body, const std::string& slot) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(body));
  if (!absl::c_linear_search(Member(json, "slots"), slot)) return Record();
  Record record = {.tag = TextOf(json, "tag"),
                   .failure = TextOf(json, "failure"),
                   .objects = ListOf<Json>(json, "objects"),
                   .hidden = ListOf<std::array<Oid, 3>>(Member(json, "hidden"), slot),
                   .time_zone = TextOf(json, "time_zone"),
                   .query = TextOf(json, "query"),
                   .search_path = TextOf(json, "search_path"),
                   .author = TextOf(json, "author")};
  for (const Json& table : Member(json, "tables")) record.tables.push_back(ParseTable(table, slot));
  for (const auto& item : Member(json, "signatures").items()) {
    if (Oid oid = 0; absl::SimpleAtoi(item.key(), &oid)) record.signatures[oid] = item.value();
  }
  for (const Json& dropped : Member(json, "dropped")) {
    record.dropped.push_back({.catalog = OidOf(dropped, "class"),
                              .oid = OidOf(dropped, "oid"),
                              .sub = static_cast<int>(OidOf(dropped, "sub")),
                              .type = TextOf(dropped, "type"),
                              .name = TextOf(dropped, "type") + " " + TextOf(dropped, "identity"),
                              .is_named = IsSet(dropped, "is_named")});
  }
  return record;
}

absl::StatusOr<InlineRows> ParseRows(absl::string_view body) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(body, absl::MaxSplits('\n', 1));
  ASSIGN_OR_RETURN(const Json head, ParseJson(parts.first));
  InlineRows rows = {.table = OidOf(head, "table"), .rows = parts.second};
  for (const Json& column : Member(head, "columns")) {
    if (column.is_string()) rows.columns.push_back(column);
  }
  return rows;
}

std::string FindStatement(const std::string& query, const std::string& tag) {
  const std::vector<pg::Token> tokens = pg::Tokenize(query);
  std::vector<std::string> matches;
  for (size_t begin = 0, end = 0; begin < tokens.size(); begin = ++end) {
    while (end < tokens.size() && (tokens[end].depth > 0 || !tokens[end].Is(";"))) ++end;
    if (!HasTag(absl::MakeSpan(tokens).subspan(begin, end - begin), tag)) continue;
    matches.emplace_back(tokens[begin].text.begin(), tokens[end - 1].text.end());
  }
  return matches.size() == 1 ? matches.front() : "";
}

}  // namespace pgbarge::capture
