#include "lib/sinks/json/format.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/sinks/json/text.h"

namespace pgbarge::sinks {

std::string SchemaChangeJson(const cdc::SchemaChange& change, bool is_bytes) {
  std::string json =
      absl::StrCat(R"({"tag":)", JsonString(change.tag, is_bytes), R"(,"objects":[)");
  for (const cdc::SchemaChange::Object& object : change.objects) {
    absl::StrAppendFormat(
        &json, R"(%s{"type":%s,"identity":%s,"oid":%d,"column":%d,"dropped":%s,"properties":%s})",
        json.back() == '[' ? "" : ",", JsonString(object.type, is_bytes),
        JsonString(object.identity, is_bytes), object.oid, object.column,
        object.is_dropped ? "true" : "false", ToUtf8(object.properties, is_bytes));
  }
  return json + "]}";
}

bool KeyWriter::IsInKey(const cdc::Table& table, const cdc::Column& column) {
  return table.identity == proto::ReplicaIdentity::kIndex ? column.is_key : column.is_primary_key;
}

absl::Status KeyWriter::Write(const cdc::Change& change, bool is_bytes, AppendValue append) {
  const auto write = [&](const cdc::Row& row, std::string& out) {
    for (const cdc::Value value : row) {
      if (!IsInKey(*change.table, *value.column())) continue;
      out.push_back(out.empty() ? '{' : ',');
      AppendJsonString(value.column()->name, is_bytes, out);
      out.push_back(':');
      RETURN_IF_ERROR(
          append(value.is_unchanged() ? FindUnchanged(change, value).value_or(value) : value, out));
    }
    if (!out.empty()) out.push_back('}');
    return absl::OkStatus();
  };
  key.clear();
  former_key.clear();
  if (change.table == nullptr || change.kind == cdc::Change::Kind::kTruncate)
    return absl::OkStatus();
  RETURN_IF_ERROR(
      write(change.kind == cdc::Change::Kind::kDelete ? change.key() : change.row(), key));
  if (change.kind != cdc::Change::Kind::kUpdate || change.old_kind == proto::OldRow::kAbsent)
    return absl::OkStatus();
  RETURN_IF_ERROR(write(change.key(), former_key));
  if (former_key == key) former_key.clear();
  return absl::OkStatus();
}

std::optional<cdc::Value> FindUnchanged(const cdc::Change& change, const cdc::Value& value) {
  for (const cdc::Value old : change.key()) {
    if (old.column() == value.column() && !old.is_unchanged()) return old;
  }
  return std::nullopt;
}

std::pair<std::string, std::string> SplitOption(absl::string_view option) {
  const std::vector<absl::string_view> parts = absl::StrSplit(option, absl::MaxSplits('=', 1));
  return {absl::AsciiStrToLower(absl::StripAsciiWhitespace(parts[0])),
          std::string(parts.size() == 1 ? "true" : absl::StripAsciiWhitespace(parts[1]))};
}

absl::StatusOr<bool> ParseBoolOption(const std::string& name, const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  if (word == "on" || word == "off") return word == "on";
  if (bool is_set = false; absl::SimpleAtob(word, &is_set)) return is_set;
  return absl::InvalidArgumentError(
      absl::StrFormat("option %s takes true or false, and not \"%s\"", name, value));
}

}  // namespace pgbarge::sinks
