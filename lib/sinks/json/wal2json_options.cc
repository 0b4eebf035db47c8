#include "lib/sinks/json/wal2json_options.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/sinks/json/format.h"

namespace pgbarge::sinks {
namespace {

using TablePattern = Wal2JsonOptions::TablePattern;

// A backslash takes the meaning from the next character, and spaces around an item are dropped.
absl::StatusOr<std::vector<TablePattern>> ParseTablePatterns(const std::string& name,
                                                             const std::string& list) {
  std::vector<TablePattern> patterns;
  std::vector<std::optional<std::string>> parts;
  std::string part;
  bool has_escape = false;
  const std::string text = list + ",";
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\' && i + 2 < text.size()) {
      part += text[++i];
      has_escape = true;
    } else if (c == '.' || c == ',') {
      if (!has_escape) absl::StripAsciiWhitespace(&part);
      parts.push_back(part == "*" && !has_escape ? std::nullopt : std::optional(part));
      part.clear();
      has_escape = false;
    } else if (c != ' ' || !part.empty()) {
      part += c;
    }
    if (c != ',') continue;
    if (parts.size() != 2 || parts[0] == "" || parts[1] == "") {
      return absl::InvalidArgumentError(absl::StrFormat(
          "option %s takes SCHEMA.TABLE, or several with commas; either part may be *", name));
    }
    patterns.push_back({parts[0], parts[1]});
    parts.clear();
  }
  return patterns;
}

absl::StatusOr<std::string> ParseActions(const std::string& list) {
  std::string letters;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(item));
    if (word != "insert" && word != "update" && word != "delete" && word != "truncate") {
      return absl::InvalidArgumentError(absl::StrFormat(
          "option actions takes insert, update, delete and truncate, and not \"%s\"", word));
    }
    letters += absl::ascii_toupper(word[0]);
  }
  return letters;
}

absl::Status SetOption(const std::string& name, const std::string& value,
                       Wal2JsonOptions& options) {
  const std::map<std::string, bool*> switches = {
      {"include-pk", &options.primary_key},
      {"include-schemas", &options.schemas},
      {"include-transaction", &options.transaction},
      {"include-types", &options.types},
      {"include-type-oids", &options.type_oids},
      {"numeric-data-types-as-string", &options.numbers_as_strings}};
  const std::map<std::string, std::optional<bool>*> fields = {
      {"include-lsn", &options.lsn},
      {"include-timestamp", &options.timestamp},
      {"include-xids", &options.xids}};
  if (switches.contains(name)) return Store(ParseBoolOption(name, value), *switches.at(name));
  if (fields.contains(name)) return Store(ParseBoolOption(name, value), *fields.at(name));
  if (name == "actions") return Store(ParseActions(value), options.actions);
  if (name == "format-version") {
    options.version = value == "1" ? 1 : 2;
    return value == "1" || value == "2"
               ? absl::OkStatus()
               : absl::InvalidArgumentError("option format-version takes 1 or 2");
  }
  if (name == "add-tables" || name == "filter-tables") {
    ASSIGN_OR_RETURN(const auto patterns, ParseTablePatterns(name, value));
    if (name == "add-tables" && !options.added) options.added.emplace();
    absl::c_copy(patterns,
                 std::back_inserter(name == "add-tables" ? *options.added : options.filtered));
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("format wal2json has no option %s; it takes actions, add-tables, "
                      "filter-tables, format-version, include-lsn, include-pk, include-schemas, "
                      "include-timestamp, include-transaction, include-type-oids, include-types, "
                      "include-xids and numeric-data-types-as-string",
                      name));
}

}  // namespace

absl::StatusOr<Wal2JsonOptions> Wal2JsonOptions::Parse(const std::vector<std::string>& options) {
  Wal2JsonOptions parsed;
  for (const std::string& option : options) {
    const auto [name, value] = SplitOption(option);
    RETURN_IF_ERROR(SetOption(name, value, parsed));
  }
  return parsed;
}

bool Wal2JsonOptions::Shows(const std::string& schema, const std::string& table) const {
  const auto matches = [&](const TablePattern& pattern) {
    return pattern.schema.value_or(schema) == schema && pattern.table.value_or(table) == table;
  };
  return absl::c_none_of(filtered, matches) && (!added || absl::c_any_of(*added, matches));
}

}  // namespace pgbarge::sinks
