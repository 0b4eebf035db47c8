// The formats 1 and 2 of the wal2json plugin.
#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/sinks/json/format.h"
#include "lib/sinks/json/text.h"
#include "lib/sinks/json/wal2json_options.h"

namespace pgbarge::sinks {
namespace {

using Kind = cdc::Change::Kind;

constexpr absl::string_view kSchemaChangePrefix = "pgbarge.ddl";

// wal2json lets the quotes of a name like "char" serve as those of the string.
absl::string_view TypeName(absl::string_view name) {
  const bool is_one_quoted_name =
      absl::StartsWith(name, "\"") && name.find('"', 1) == name.size() - 1;
  return is_one_quoted_name ? name.substr(1, name.size() - 2) : name;
}

// wal2json goes by the column's own type, so a domain's values are strings.
cdc::ValueType JsonType(const cdc::Column& column) {
  constexpr uint32_t kFirstNonBuiltInOid = 10'000;
  return column.is_array || column.type_oid >= kFirstNonBuiltInOid ? cdc::ValueType::kOther
                                                                   : column.type;
}

char LetterOf(Kind kind) { return "IUDTMM"[static_cast<int>(kind)]; }

void AppendItem(absl::string_view item, std::string& list) {
  absl::StrAppend(&list, list.empty() ? "" : ",", item);
}

class Wal2Json : public Format {
 public:
  explicit Wal2Json(Wal2JsonOptions options) : options_(std::move(options)) {}

  absl::Status Start(const FormatContext& context) override {
    context_ = context;
    if (options_.version == 2 || context.destination == Destination::Kind::kFile)
      return absl::OkStatus();
    return absl::InvalidArgumentError(
        "format-version=1 makes one line of a whole transaction, however large, so it can only go "
        "to a file or standard output");
  }

  bool needs_change_lsns() const override { return options_.version == 2 && options_.lsn == true; }

  absl::Status Begin(const cdc::Transaction& transaction, Emit emit) override {
    transaction_ = &transaction;
    is_open_ = false;
    return transaction.is_snapshot || transaction.is_table_sync ? Open(emit) : absl::OkStatus();
  }

  absl::Status Append(const cdc::Change& change, Emit emit) override {
    const Fragments* const table = change.table == nullptr ? nullptr : &FragmentsOf(*change.table);
    if (table != nullptr &&
        (!table->is_shown || !absl::StrContains(options_.actions, LetterOf(change.kind))))
      return absl::OkStatus();
    // A snapshot replaces all before it anyway.
    if (change.kind == Kind::kTruncate && transaction_->is_snapshot) return absl::OkStatus();
    if (!is_open_) {
      RETURN_IF_ERROR(Open(emit));
    }
    line_.clear();
    options_.version == 1 ? AppendVersion1(change, table) : AppendVersion2(change, table);
    Message message = {.value = line_, .is_unfinished = options_.version == 1};
    if (context_.destination == Destination::Kind::kFile) return emit(message);
    RETURN_IF_ERROR(keys_.Write(change, is_bytes(), [&](const cdc::Value& value, std::string& out) {
      AppendValue(value, out);
      return absl::OkStatus();
    }));
    message.key = keys_.key;
    message.is_barrier = keys_.IsBarrier(change) || !keys_.former_key.empty();
    RETURN_IF_ERROR(emit(message));
    // Compaction would keep the last message of a key that an update has given up.
    Message tombstone = {.key = change.kind == Kind::kDelete ? keys_.key : keys_.former_key,
                         .is_tombstone = true};
    return context_.tombstones && !tombstone.key.empty() ? emit(tombstone) : absl::OkStatus();
  }

  absl::Status Abandon(Emit emit) override {
    Message end_of_line;
    return options_.version == 1 ? emit(end_of_line) : absl::OkStatus();
  }

  absl::Status Commit(Emit emit) override {
    if (!is_open_ || options_.version == 2)
      return is_open_ ? EmitBoundary('C', emit) : absl::OkStatus();
    Message end = {.value = "]}"};
    return emit(end);
  }

 private:
  // The parts of a table's lines that never change.
  struct Fragments {
    bool is_shown = false;
    std::string names;
    std::vector<std::string> columns;  // Format 2: each column's JSON, up to where its value goes.
    std::string primary_key;
  };

  bool is_bytes() const { return context_.source.is_sql_ascii; }
  std::string Quote(absl::string_view text) const { return JsonString(text, is_bytes()); }

  absl::Status Open(Emit emit) {
    is_open_ = true;
    const cdc::Transaction& transaction = *transaction_;
    const bool is_real = transaction.xid != 0;
    const bool is_rows = transaction.is_snapshot || transaction.is_table_sync;
    const bool is_default = options_.version == 2;
    const std::string xid = is_real && options_.xids.value_or(is_default)
                                ? absl::StrCat(R"(,"xid":)", transaction.xid)
                                : "";
    const std::string time = is_real && options_.timestamp.value_or(is_default)
                                 ? TimeField(transaction.commit_time)
                                 : "";
    const bool has_lsn = (is_real || is_rows) && options_.lsn.value_or(is_default);
    boundary_ = absl::StrCat(transaction.is_snapshot ? R"(,"snapshot":true)" : "",
                             transaction.is_table_sync ? R"(,"sync":true)" : "",
                             transaction.more_follow ? R"(,"more":true)" : "", xid);
    if (options_.version == 1) {
      absl::StrAppend(&boundary_,
                      has_lsn ? R"(,"nextlsn":")" + transaction.end_lsn.ToString() + "\"" : "",
                      time, R"(,"change":[)");
      boundary_[0] = '{';
      is_first_ = true;
      Message start = {.value = boundary_, .is_unfinished = true};
      return emit(start);
    }
    boundary_ += time;
    if (has_lsn)
      absl::StrAppend(&boundary_, R"(,"lsn":")", transaction.commit_lsn.ToString(),
                      R"(","nextlsn":")", transaction.end_lsn.ToString(), "\"");
    origin_ = absl::StrCat(options_.xids != true ? ""
                           : is_real             ? xid
                                                 : R"(,"xid":null)",
                           options_.timestamp != true ? ""
                           : is_real                  ? time
                                                      : R"(,"timestamp":null)");
    return EmitBoundary('B', emit);
  }

  // Formatting a date is slow, and a second sees many commits.
  std::string TimeField(absl::Time time) {
    const absl::Time second = absl::FromUnixSeconds(absl::ToUnixSeconds(time));
    if (std::exchange(second_, second) != second)
      second_text_ =
          absl::FormatTime(R"(,"timestamp":"%Y-%m-%d %H:%M:%S)", second, absl::UTCTimeZone());
    std::string fraction =
        absl::StrCat(".", absl::Dec(absl::ToInt64Microseconds(time - second), absl::kZeroPad6));
    fraction.erase(fraction.find_last_not_of(".0") + 1);
    return absl::StrCat(second_text_, fraction, "+00\"");
  }

  // As in wal2json, a message outside any transaction has no B and C. A broker has no topic for
  // them.
  absl::Status EmitBoundary(char letter, Emit emit) {
    const bool is_message =
        transaction_->xid == 0 && !transaction_->is_snapshot && !transaction_->is_table_sync;
    if (is_message || !options_.transaction || context_.destination == Destination::Kind::kBroker)
      return absl::OkStatus();
    line_.clear();
    absl::StrAppend(&line_, R"({"action":")", absl::string_view(&letter, 1), "\"", boundary_, "}");
    Message message = {.value = line_};
    return emit(message);
  }

  void AppendValue(const cdc::Value& value, std::string& out) const {
    using enum cdc::ValueType;
    absl::string_view text = value.bytes();
    const cdc::ValueType type = JsonType(*value.column());
    const bool is_number =
        type == kInt || type == kOid || type == kFloat || type == kDouble || type == kNumeric;
    if (value.is_null()) {
      out += "null";
    } else if (type == kBool) {
      out += text == "t" ? "true" : "false";
    } else if (is_number && !options_.numbers_as_strings && !IsNotFinite(text)) {
      out.append(text.data(), text.size());
    } else {
      if (type == kBytes) absl::ConsumePrefix(&text, "\\x");
      AppendJsonString(text, is_bytes(), out);
    }
  }

  void AppendMessage(const cdc::Change& change) {
    const bool is_ddl = change.kind == Kind::kSchema;
    absl::StrAppend(
        &line_, R"(,"transactional":)", is_ddl || change.message.transactional ? "true" : "false",
        R"(,"prefix":)",
        JsonString(is_ddl ? kSchemaChangePrefix : change.message.prefix, /*is_bytes=*/true),
        R"(,"content":)",
        is_ddl ? JsonString(SchemaChangeJson(*change.schema, is_bytes()), /*is_bytes=*/false)
               : JsonString(change.message.content, /*is_bytes=*/true));
  }

  void AppendVersion2(const cdc::Change& change, const Fragments* table) {
    line_ += R"({"action":")";
    line_ += LetterOf(change.kind);
    line_ += '"';
    line_ += origin_;
    if (options_.lsn == true)
      absl::StrAppend(&line_, R"(,"lsn":")",
                      (change.lsn == Lsn() ? transaction_->commit_lsn : change.lsn).ToString(),
                      "\"");
    if (table == nullptr) {
      AppendMessage(change);
    } else {
      line_ += table->names;
      if (change.kind == Kind::kInsert || change.kind == Kind::kUpdate)
        AppendObjects(R"(,"columns":[)", change, *table, change.row());
      if (change.kind == Kind::kUpdate || change.kind == Kind::kDelete)
        AppendObjects(R"(,"identity":[)", change, *table, change.key());
      if (change.kind != Kind::kTruncate) line_ += table->primary_key;
    }
    line_ += '}';
  }

  void AppendObjects(const char* start, const cdc::Change& change, const Fragments& table,
                     const cdc::Row& row) {
    line_ += start;
    for (const cdc::Value value : row) {
      if (value.is_unchanged()) continue;
      if (line_.back() != '[') line_.push_back(',');
      line_ += table.columns[value.column() - change.table->columns.data()];
      AppendValue(value, line_);
      line_.push_back('}');
    }
    line_.push_back(']');
  }

  void AppendVersion1(const cdc::Change& change, const Fragments* table) {
    constexpr std::array kKinds = {"insert", "update", "delete", "truncate", "message", "message"};
    absl::StrAppend(&line_, std::exchange(is_first_, false) ? "" : ",", R"({"kind":")",
                    kKinds[static_cast<int>(change.kind)], "\"");
    if (table == nullptr) {
      AppendMessage(change);
    } else {
      line_ += table->names;
      if (change.kind == Kind::kInsert || change.kind == Kind::kUpdate)
        absl::StrAppend(&line_, ",", Arrays("column", change.row()));
      if (change.kind != Kind::kTruncate) line_ += table->primary_key;
      if (change.kind == Kind::kUpdate || change.kind == Kind::kDelete)
        absl::StrAppend(&line_, R"(,"oldkeys":{)", Arrays("key", change.key()), "}");
    }
    line_ += '}';
  }

  // The plugin leaves a NULL out of the old key.
  std::string Arrays(absl::string_view prefix, const cdc::Row& row) const {
    std::string names;
    std::string types;
    std::string oids;
    std::string values;
    for (const cdc::Value value : row) {
      if (value.is_unchanged() || (prefix == "key" && value.is_null())) continue;
      AppendItem(Quote(value.column()->name), names);
      AppendItem(Quote(TypeName(value.column()->type_name)), types);
      AppendItem(absl::StrCat(value.column()->type_oid), oids);
      AppendItem("", values);
      AppendValue(value, values);
    }
    const auto field = [&](absl::string_view name, const std::string& list) {
      return absl::StrCat("\"", prefix, name, "\":[", list, "]");
    };
    return absl::StrCat(
        field("names", names), ",", options_.types ? field("types", types) + "," : "",
        options_.type_oids ? field("typeoids", oids) + "," : "", field("values", values));
  }

  const Fragments& FragmentsOf(const cdc::Table& table) {
    const auto [entry, is_new] = fragments_.try_emplace(&table);
    Fragments& fragments = entry->second;
    if (!is_new) return fragments;
    fragments.is_shown = options_.Shows(table.schema, table.name);
    fragments.names = absl::StrCat(options_.schemas ? R"(,"schema":)" + Quote(table.schema) : "",
                                   R"(,"table":)", Quote(table.name));
    std::string key_objects;
    std::string key_names;
    std::string key_types;
    for (const cdc::Column& column : table.columns) {
      const std::string type = Quote(TypeName(column.type_name));
      const std::string object = absl::StrCat(
          R"({"name":)", Quote(column.name), options_.types ? R"(,"type":)" + type : "",
          options_.type_oids ? absl::StrCat(R"(,"typeoid":)", column.type_oid) : "");
      fragments.columns.push_back(object + R"(,"value":)");
      if (!column.is_primary_key) continue;
      AppendItem(object + "}", key_objects);
      AppendItem(Quote(column.name), key_names);
      if (options_.types) AppendItem(type, key_types);
    }
    if (options_.primary_key && options_.version == 2) {
      fragments.primary_key = absl::StrCat(R"(,"pk":[)", key_objects, "]");
    } else if (options_.primary_key && !key_names.empty() &&
               table.identity == proto::ReplicaIdentity::kDefault) {
      fragments.primary_key =
          absl::StrCat(R"(,"pk":{"pknames":[)", key_names, R"(],"pktypes":[)", key_types, "]}");
    }
    return fragments;
  }

  const Wal2JsonOptions options_;
  FormatContext context_;
  absl::flat_hash_map<const cdc::Table*, Fragments> fragments_;
  KeyWriter keys_;
  std::string line_;
  absl::Time second_ = absl::InfinitePast();
  std::string second_text_;

  const cdc::Transaction* transaction_ = nullptr;
  bool is_open_ = false;   // A transaction with nothing to show has no lines.
  bool is_first_ = false;  // Format 1 has written no change of it yet.
  std::string boundary_;   // What follows the action in the B line, and so in the C line.
  std::string origin_;     // What follows it in any other.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Format>> MakeWal2Json(const std::vector<std::string>& options) {
  ASSIGN_OR_RETURN(Wal2JsonOptions parsed, Wal2JsonOptions::Parse(options));
  return std::make_unique<Wal2Json>(std::move(parsed));
}

}  // namespace pgbarge::sinks
