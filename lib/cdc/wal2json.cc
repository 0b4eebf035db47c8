#include "lib/cdc/wal2json.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace pgbarge::cdc {
namespace {

// The source has checked all text but the content of messages.
std::string Quote(absl::string_view text) {
  return nlohmann::json(std::string(text))
      .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// wal2json lets the quotes of a name like "char" serve as those of the string.
absl::string_view TypeName(absl::string_view name) {
  const bool is_one_quoted_name =
      absl::StartsWith(name, "\"") && name.find('"', 1) == name.size() - 1;
  return is_one_quoted_name ? name.substr(1, name.size() - 2) : name;
}

// wal2json goes by the column's own type, so a domain's values are strings.
ValueType JsonType(const Column& column) {
  constexpr uint32_t kFirstNonBuiltInOid = 10'000;
  return column.is_array || column.type_oid >= kFirstNonBuiltInOid ? ValueType::kOther
                                                                   : column.type;
}

void AppendValue(const Value& value, std::string& out) {
  const absl::string_view text = value.bytes();
  if (value.is_null()) {
    out += "null";
    return;
  }
  switch (JsonType(*value.column())) {
    case ValueType::kInt:
    case ValueType::kOid:
    case ValueType::kFloat:
    case ValueType::kDouble:
    case ValueType::kNumeric:
      absl::StrAppend(&out, text == "NaN" || absl::EndsWith(text, "Infinity") ? "null" : text);
      break;
    case ValueType::kBool:
      out += text == "t" ? "true" : "false";
      break;
    case ValueType::kBytes:
      out += Quote(text.substr(2));  // Without its \x.
      break;
    default:
      out += Quote(text);
  }
}

void AppendBoundary(absl::string_view action, const Transaction& transaction, std::string& out) {
  absl::StrAppend(&out, R"({"action":")", action, "\"");
  if (transaction.is_snapshot) out += R"(,"snapshot":true)";
  if (transaction.xid != 0) {
    absl::StrAppend(
        &out, R"(,"xid":)", transaction.xid, R"(,"timestamp":")",
        absl::FormatTime("%Y-%m-%d %H:%M:%E*S+00", transaction.commit_time, absl::UTCTimeZone()),
        "\"");
  }
  absl::StrAppend(&out, R"(,"lsn":")", transaction.commit_lsn.ToString(), R"(","nextlsn":")",
                  transaction.end_lsn.ToString(), "\"}\n");
}

}  // namespace

void Wal2Json::Begin(const Transaction& transaction, std::string& out) {
  AppendBoundary("B", transaction, out);
}

void Wal2Json::Commit(const Transaction& transaction, std::string& out) {
  AppendBoundary("C", transaction, out);
}

void Wal2Json::Append(const Change& change, std::string& out) {
  switch (change.kind) {
    case Change::Kind::kInsert:
      absl::StrAppend(&out, R"({"action":"I")", FragmentsOf(*change.table).names);
      AppendRow("columns", *change.table, change.row(), out);
      break;
    case Change::Kind::kUpdate:
      absl::StrAppend(&out, R"({"action":"U")", FragmentsOf(*change.table).names);
      AppendRow("columns", *change.table, change.row(), out);
      AppendRow("identity", *change.table, change.key(), out);
      break;
    case Change::Kind::kDelete:
      absl::StrAppend(&out, R"({"action":"D")", FragmentsOf(*change.table).names);
      AppendRow("identity", *change.table, change.key(), out);
      break;
    case Change::Kind::kTruncate:
      for (const Table* table : change.truncated) {
        absl::StrAppend(&out, R"({"action":"T")", FragmentsOf(*table).names, "}\n");
      }
      return;
    case Change::Kind::kMessage:
      absl::StrAppend(&out, R"({"action":"M","transactional":)",
                      change.message.transactional ? "true" : "false", R"(,"prefix":)",
                      Quote(change.message.prefix), R"(,"content":)",
                      Quote(change.message.content));
      break;
  }
  out += "}\n";
}

const Wal2Json::Fragments& Wal2Json::FragmentsOf(const Table& table) {
  const auto [entry, is_new] = fragments_.try_emplace(&table);
  Fragments& fragments = entry->second;
  if (!is_new) return fragments;
  fragments.names =
      absl::StrCat(R"(,"schema":)", Quote(table.schema), R"(,"table":)", Quote(table.name));
  for (const Column& column : table.columns) {
    fragments.columns.push_back(absl::StrCat(R"({"name":)", Quote(column.name), R"(,"type":)",
                                             Quote(TypeName(column.type_name)), R"(,"value":)"));
  }
  return fragments;
}

void Wal2Json::AppendRow(absl::string_view field, const Table& table, const Row& row,
                         std::string& out) {
  const Fragments& fragments = FragmentsOf(table);
  absl::StrAppend(&out, ",\"", field, "\":[");
  for (const Value value : row) {
    if (value.is_unchanged()) continue;
    if (out.back() != '[') out.push_back(',');
    out += fragments.columns[value.column() - table.columns.data()];
    AppendValue(value, out);
    out.push_back('}');
  }
  out.push_back(']');
}

}  // namespace pgbarge::cdc
