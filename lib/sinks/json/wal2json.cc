#include "lib/sinks/json/wal2json.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace pgbarge::cdc {
namespace {

// A message, or text of a SQL_ASCII database, need not be valid UTF-8.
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

// `starts` has the fragment for each of the table's columns.
void AppendRow(absl::string_view field, const Table& table, const std::vector<std::string>& starts,
               const Row& row, std::string& out) {
  absl::StrAppend(&out, ",\"", field, "\":[");
  for (const Value value : row) {
    if (value.is_unchanged()) continue;
    if (out.back() != '[') out.push_back(',');
    out += starts[value.column() - table.columns.data()];
    AppendValue(value, out);
    out.push_back('}');
  }
  out.push_back(']');
}

}  // namespace

void Wal2Json::Begin(const Transaction& transaction, std::string& out) {
  boundary_.clear();
  if (transaction.is_snapshot) boundary_ += R"(,"snapshot":true)";
  if (transaction.xid != 0) {
    absl::StrAppend(
        &boundary_, R"(,"xid":)", transaction.xid, R"(,"timestamp":")",
        absl::FormatTime("%Y-%m-%d %H:%M:%E*S+00", transaction.commit_time, absl::UTCTimeZone()),
        "\"");
  }
  absl::StrAppend(&boundary_, R"(,"lsn":")", transaction.commit_lsn.ToString(), R"(","nextlsn":")",
                  transaction.end_lsn.ToString(), "\"}\n");
  absl::StrAppend(&out, R"({"action":"B")", boundary_);
}

void Wal2Json::Commit(std::string& out) const {
  absl::StrAppend(&out, R"({"action":"C")", boundary_);
}

void Wal2Json::Append(const Change& change, std::string& out) {
  const auto append_row_change = [&](absl::string_view start) {
    const Table& table = *change.table;
    const Fragments& fragments = FragmentsOf(table);
    absl::StrAppend(&out, start, fragments.names);
    if (change.kind != Change::Kind::kDelete) {
      AppendRow("columns", table, fragments.columns, change.row(), out);
    }
    if (change.kind != Change::Kind::kInsert) {
      AppendRow("identity", table, fragments.columns, change.key(), out);
    }
  };
  switch (change.kind) {
    case Change::Kind::kInsert:
      append_row_change(R"({"action":"I")");
      break;
    case Change::Kind::kUpdate:
      append_row_change(R"({"action":"U")");
      break;
    case Change::Kind::kDelete:
      append_row_change(R"({"action":"D")");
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

}  // namespace pgbarge::cdc
