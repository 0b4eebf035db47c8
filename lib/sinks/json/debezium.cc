// Debezium's JSON envelope.
#include "absl/algorithm/container.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "lib/base/status.h"
#include "lib/sinks/json/debezium_values.h"
#include "lib/sinks/json/format.h"
#include "lib/sinks/json/text.h"

namespace pgbarge::sinks {
namespace {

struct DebeziumOptions {
  DebeziumModes modes;
  bool has_schemas = false;
  std::string skipped;  // The letters of the operations that are left out.
};

std::string FieldSchema(absl::string_view members, absl::string_view quoted_name,
                        bool is_optional = true) {
  return absl::StrCat("{", members, R"(,"optional":)", is_optional ? "true" : "false",
                      R"(,"field":)", quoted_name, "}");
}

std::string StructSchema(absl::string_view quoted_name, absl::string_view fields) {
  return absl::StrCat(R"("type":"struct","name":)", quoted_name, R"(,"fields":[)", fields, "]");
}

// `fields` has words like "int64:lsn".
std::string PlainFields(absl::string_view fields) {
  std::string json;
  for (const absl::string_view word : absl::StrSplit(fields, ' ')) {
    const std::pair<std::string, std::string> field = absl::StrSplit(word, ':');
    absl::StrAppend(&json, json.empty() ? "" : ",",
                    FieldSchema(R"("type":")" + field.first + "\"", "\"" + field.second + "\""));
  }
  return json;
}

// What follows "before" and "after" in the envelope's schema.
std::string EnvelopeFields() {
  return absl::StrCat(
      FieldSchema(StructSchema(R"("io.debezium.connector.postgresql.Source")",
                               PlainFields("string:version string:connector string:name string:db "
                                           "string:schema string:table int64:ts_ms string:snapshot "
                                           "int64:txId int64:xmin string:sequence int64:lsn")),
                  R"("source")", false),
      ",", PlainFields("string:op int64:ts_ms"), ",",
      FieldSchema(
          StructSchema(R"("event.block")",
                       PlainFields("string:id int64:total_order int64:data_collection_order")),
          R"("transaction")"));
}

class Debezium : public Format {
 public:
  explicit Debezium(DebeziumOptions options) : options_(std::move(options)) {}

  absl::Status Start(const FormatContext& context) override {
    context_ = context;
    options_.modes.is_bytes = context.source.is_sql_ascii;
    return absl::OkStatus();
  }

  bool needs_change_lsns() const override { return true; }

  absl::Status Begin(const cdc::Transaction& transaction, Emit /*emit*/) override {
    transaction_ = &transaction;
    commit_ms_ = absl::ToUnixMillis(transaction.xid != 0 ? transaction.commit_time : absl::Now());
    source_sync_.reset();
    return absl::OkStatus();
  }

  absl::Status Commit(Emit /*emit*/) override { return absl::OkStatus(); }

  absl::Status Append(const cdc::Change& change, Emit emit) override {
    using enum cdc::Change::Kind;
    if (change.table == nullptr) return EmitOther(change, emit);
    const Layout& layout = LayoutOf(*change.table);
    RETURN_IF_ERROR(keys_.Write(change, is_bytes(), [&](const cdc::Value& value, std::string& out) {
      return layout.Of(value).Append(value, out);
    }));
    if (change.kind == kInsert)
      return EmitRow(change.sync == cdc::Sync::kNone ? 'c' : 'r', change, layout, keys_.key, {},
                     emit);
    // Few of Debezium's consumers expect a truncate before a table's rows, so it is sent only where
    // rows may have gone unseen.
    if (change.kind == kTruncate &&
        (change.sync == cdc::Sync::kNew || change.sync == cdc::Sync::kAgain))
      return absl::OkStatus();
    if (keys_.former_key.empty())
      return EmitRow(change.kind == kUpdate   ? 'u'
                     : change.kind == kDelete ? 'd'
                                              : 't',
                     change, layout, keys_.key, {}, emit);
    RETURN_IF_ERROR(EmitRow('d', change, layout, keys_.former_key,
                            {{"__debezium.newkey", WithSchema(layout, keys_.key)}}, emit));
    return EmitRow('c', change, layout, keys_.key,
                   {{"__debezium.oldkey", WithSchema(layout, keys_.former_key)}}, emit);
  }

 private:
  // What never changes about a table's messages.
  struct Layout {
    const DebeziumColumn& Of(const cdc::Value& value) const {
      return columns[value.column() - first];
    }

    const cdc::Column* first = nullptr;
    std::vector<DebeziumColumn> columns;
    std::vector<std::string> names;  // Each column's, with its colon.
    std::string source;              // The start of "source".
    std::string key_schema;          // What goes before the payload.
    std::string value_schema;
  };

  bool is_bytes() const { return options_.modes.is_bytes; }

  std::string WithSchema(const Layout& layout, const std::string& key) const {
    return options_.has_schemas && !key.empty() ? absl::StrCat(layout.key_schema, key, "}") : key;
  }

  absl::Status EmitRow(char operation, const cdc::Change& change, const Layout& layout,
                       const std::string& key, const std::vector<Header>& headers, Emit emit) {
    if (absl::StrContains(options_.skipped, operation)) return absl::OkStatus();
    value_.assign(layout.value_schema);
    value_ += R"({"before":)";
    const bool has_before =
        operation == 'd' || (operation == 'u' && change.old_kind == proto::OldRow::kFull);
    RETURN_IF_ERROR(AppendRow(change, layout, has_before ? change.key() : cdc::Row(), has_before));
    value_ += R"(,"after":)";
    const bool has_after = operation != 'd' && operation != 't';
    RETURN_IF_ERROR(AppendRow(change, layout, has_after ? change.row() : cdc::Row(), has_after));
    AppendEnd(layout.source, change, absl::string_view(&operation, 1));
    if (options_.has_schemas) value_ += "}";
    // A line has no other place for the key.
    if (context_.destination != Destination::Kind::kBroker)
      absl::StrAppend(&value_, R"(,"key":)", key.empty() ? "null" : key);
    value_ += '}';
    const std::string wrapped = options_.has_schemas ? WithSchema(layout, key) : "";
    Message message = {.value = value_,
                       .key = options_.has_schemas ? wrapped : key,
                       .headers = headers,
                       .is_barrier = keys_.IsBarrier(change)};
    RETURN_IF_ERROR(emit(message));
    Message tombstone = {.key = message.key, .is_tombstone = true};
    return operation == 'd' && context_.tombstones && !key.empty() ? emit(tombstone)
                                                                   : absl::OkStatus();
  }

  // A column that `row` lacks is null.
  absl::Status AppendRow(const cdc::Change& change, const Layout& layout, const cdc::Row& row,
                         bool is_present) {
    value_ += is_present ? "{" : "null";
    if (!is_present) return absl::OkStatus();
    auto next = row.begin();
    for (size_t i = 0; i < layout.names.size(); ++i) {
      value_ += layout.names[i];
      if (next == row.end() || (*next).column() != layout.first + i) {
        value_ += "null";
        continue;
      }
      const cdc::Value value = *next;
      RETURN_IF_ERROR(
          value.is_unchanged()
              ? layout.columns[i].Append(FindUnchanged(change, value).value_or(value), value_)
              : layout.columns[i].Append(value, value_));
      ++next;
    }
    value_ += '}';
    return absl::OkStatus();
  }

  void AppendEnd(const std::string& source, const cdc::Change& change,
                 absl::string_view operation) {
    if (std::exchange(source_sync_, change.sync) != change.sync) {
      const char* const snapshot = change.sync == cdc::Sync::kNone       ? "false"
                                   : change.sync == cdc::Sync::kSnapshot ? "true"
                                                                         : "incremental";
      of_transaction_.clear();
      absl::StrAppend(
          &of_transaction_, R"(,"ts_ms":)", commit_ms_, R"(,"snapshot":")", snapshot,
          R"(","txId":)", transaction_->xid != 0 ? absl::StrCat(transaction_->xid) : "null",
          R"(,"xmin":null,"sequence":"[\")", transaction_->commit_lsn.value(), R"(\",\")");
    }
    // The truncate before a table's rows has a lower LSN than they.
    const Lsn of_rows = change.kind == cdc::Change::Kind::kTruncate ? transaction_->commit_lsn
                                                                    : transaction_->end_lsn;
    const absl::AlphaNum lsn((change.lsn == Lsn() ? of_rows : change.lsn).value());
    absl::StrAppend(&value_, source, of_transaction_, lsn, R"(\"]","lsn":)", lsn, R"(},"op":")",
                    operation, R"(","ts_ms":)", absl::GetCurrentTimeNanos() / 1'000'000,
                    R"(,"transaction":null)");
  }

  absl::Status EmitOther(const cdc::Change& change, Emit emit) {
    const bool is_ddl = change.kind == cdc::Change::Kind::kSchema;
    const std::string prefix = JsonString(change.message.prefix, /*is_bytes=*/true);
    value_ = absl::StrCat(options_.has_schemas ? R"({"schema":null,"payload":)" : "",
                          R"({"before":null,"after":null)");
    AppendEnd(SourceStart("", ""), change, is_ddl ? "ddl" : "m");
    absl::StrAppend(&value_,
                    is_ddl ? R"(,"ddl":)" + SchemaChangeJson(*change.schema, is_bytes())
                           : absl::StrCat(R"(,"message":{"prefix":)", prefix, R"(,"content":")",
                                          absl::Base64Escape(change.message.content), "\"}"),
                    options_.has_schemas ? "}}" : "}");
    const std::string key =
        is_ddl ? ""
               : absl::StrCat(options_.has_schemas ? R"({"schema":null,"payload":)" : "",
                              R"({"prefix":)", prefix, options_.has_schemas ? "}}" : "}");
    Message message = {.value = value_, .key = key, .is_barrier = is_ddl};
    return emit(message);
  }

  std::string SourceStart(const std::string& schema, const std::string& table) const {
    return absl::StrFormat(
        R"(,"source":{"version":"pgbarge","connector":"postgresql","name":"%s","db":%s,"schema":%s,"table":%s)",
        context_.source.slot, JsonString(context_.source.database, is_bytes()),
        JsonString(schema, is_bytes()), JsonString(table, is_bytes()));
  }

  const Layout& LayoutOf(const cdc::Table& table) {
    const auto [entry, is_new] = layouts_.try_emplace(&table);
    Layout& layout = entry->second;
    if (!is_new) return layout;
    layout.first = table.columns.data();
    layout.source = SourceStart(table.schema, table.name);
    std::string fields;
    std::string key_fields;
    for (const cdc::Column& column : table.columns) {
      const std::string name = JsonString(column.name, is_bytes());
      layout.names.push_back((layout.names.empty() ? "" : ",") + name + ":");
      const std::string schema = layout.columns.emplace_back(column, options_.modes).Schema();
      absl::StrAppend(&fields, fields.empty() ? "" : ",", FieldSchema(schema, name));
      if (KeyWriter::IsInKey(table, column))
        absl::StrAppend(&key_fields, key_fields.empty() ? "" : ",",
                        FieldSchema(schema, name, /*is_optional=*/false));
    }
    if (!options_.has_schemas) return layout;
    const auto record = [&](const char* kind, const std::string& members) {
      return StructSchema(JsonString(absl::StrCat(context_.source.slot, ".", table.schema, ".",
                                                  table.name, ".", kind),
                                     is_bytes()),
                          members);
    };
    const auto start = [](const std::string& schema) {
      return absl::StrCat(R"({"schema":{)", schema, R"(,"optional":false},"payload":)");
    };
    layout.key_schema = start(record("Key", key_fields));
    layout.value_schema = start(record(
        "Envelope",
        absl::StrCat(FieldSchema(record("Value", fields), R"("before")"), ",",
                     FieldSchema(record("Value", fields), R"("after")"), ",", EnvelopeFields())));
    return layout;
  }

  DebeziumOptions options_;
  FormatContext context_;
  absl::node_hash_map<const cdc::Table*, Layout> layouts_;
  KeyWriter keys_;
  std::string value_;

  const cdc::Transaction* transaction_ = nullptr;
  int64_t commit_ms_ = 0;
  std::string of_transaction_;  // The middle of "source", for changes with `source_sync_`.
  std::optional<cdc::Sync> source_sync_;
};

absl::Status SetDebeziumOption(const std::string& name, const std::string& value,
                               DebeziumOptions& options) {
  using Decimals = DebeziumModes::Decimals;
  const std::string word = absl::AsciiStrToLower(value);
  const auto takes = [&](bool is_valid, const char* choices) {
    return is_valid ? absl::OkStatus()
                    : absl::InvalidArgumentError(absl::StrFormat(
                          "option %s takes %s, and not \"%s\"", name, choices, value));
  };
  if (name == "schemas.enable") return Store(ParseBoolOption(name, value), options.has_schemas);
  if (name == "decimal.handling.mode") {
    options.modes.decimals = word == "string"   ? Decimals::kString
                             : word == "double" ? Decimals::kDouble
                                                : Decimals::kPrecise;
    return takes(word == "string" || word == "double" || word == "precise",
                 "precise, string or double");
  }
  if (name == "interval.handling.mode") {
    options.modes.intervals_as_strings = word == "string";
    return takes(word == "string" || word == "numeric", "numeric or string");
  }
  if (name == "unavailable.value.placeholder") {
    options.modes.placeholder = value;
    return takes(!value.empty(), "some text");
  }
  if (name == "skipped.operations") {
    options.skipped = word == "none" ? "" : word;
    const std::vector<absl::string_view> letters =
        absl::StrSplit(options.skipped, absl::ByAnyChar(", "), absl::SkipEmpty());
    return takes(absl::c_all_of(letters,
                                [](absl::string_view letter) {
                                  return letter.size() == 1 && absl::StrContains("cudt", letter);
                                }),
                 "none, or some of c,u,d,t");
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "format debezium has no option %s; it takes decimal.handling.mode, interval.handling.mode, "
      "schemas.enable, skipped.operations and unavailable.value.placeholder",
      name));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Format>> MakeDebezium(const std::vector<std::string>& options) {
  DebeziumOptions parsed;
  for (const std::string& option : options) {
    const auto [name, value] = SplitOption(option);
    RETURN_IF_ERROR(SetDebeziumOption(name, value, parsed));
  }
  return std::make_unique<Debezium>(std::move(parsed));
}

}  // namespace pgbarge::sinks
