#include "lib/cdc/consume/shown_changes.h"

#include "absl/algorithm/container.h"
#include "lib/base/status.h"
#include "lib/catalog/descriptions.h"

namespace pgbarge::cdc {
namespace {

// The keys of a description (catalog/descriptions.h) that docs/formats.md promises.
constexpr std::array kShownProperties = {
    "name",          "schema",           "parent",     "parents",  "bound",
    "partition_key", "replica_identity", "data_type",  "not_null", "default",
    "missing_value", "generated",        "definition", "labels"};

SchemaChange::Object ToObject(const capture::Json& description) {
  capture::Json properties = capture::Json::object();
  for (const char* key : kShownProperties) {
    if (description.contains(key)) properties[key] = description[key];
  }
  return {.type = capture::TextOf(description, "type"),
          .identity = capture::TextOf(description, "identity"),
          .oid = capture::OidOf(description, "oid"),
          .column = static_cast<int>(capture::OidOf(description, "sub")),
          .properties = capture::JsonText(properties)};
}

}  // namespace

bool ChangeRules::IsRecord(const Change& change) const {
  return change.kind == Change::Kind::kInsert && change.table->oid == capture_table &&
         change.row()["kind"].bytes() == "record";
}

absl::StatusOr<capture::Record> ChangeRules::ParseRecord(const Change& change) const {
  return capture::ParseRecord(change.row()["body"].bytes(), slot);
}

bool ChangeRules::IsLeftOut(const Table& table) const {
  return table.schema == catalog::kCaptureSchema ||
         (leaves_out_outbox && table.schema == catalog::kOutboxSchema) ||
         held_back.contains(table.oid);
}

SchemaChange ChangeRules::Describe(const capture::Record& record) const {
  SchemaChange change = {.tag = record.tag};
  if (record.tag == "GRANT" || record.tag == "REVOKE" || record.tag == "COMMENT") return change;
  std::set<Oid> tables;
  for (const capture::TableNews& news : record.tables) {
    if (news.is_selected && !(leaves_out_outbox && news.name.schema == catalog::kOutboxSchema))
      tables.insert(news.oid);
  }
  for (const capture::Dropped& dropped : record.dropped) {
    if (dropped.catalog != catalog::kPgClass || !published.contains(dropped.oid)) continue;
    change.objects.push_back({.type = dropped.type,
                              .identity = dropped.name.substr(dropped.type.size() + 1),
                              .oid = dropped.oid,
                              .column = dropped.sub,
                              .is_dropped = true});
  }
  for (const capture::Json& description : record.objects) {
    const std::string kind = capture::TextOf(description, "kind");
    const std::array address = {capture::OidOf(description, "class"),
                                capture::OidOf(description, "oid"),
                                capture::OidOf(description, "sub")};
    const bool is_part = kind == "column" || kind == "constraint" || kind == "index";
    const bool is_shown = kind == "enum" || (kind == "table" && tables.contains(address[1])) ||
                          (is_part && tables.contains(capture::OidOf(description, "table")));
    if (is_shown && !absl::c_linear_search(record.hidden, address))
      change.objects.push_back(ToObject(description));
  }
  return change;
}

absl::Status ShownChanges::ForEach(Visitor visit) const {
  const Table* shown = nullptr;
  return all_.ForEach([&](const Change& change) {
    if (change.table == nullptr)
      return change.truncated.empty() ? visit(change) : VisitTruncate(change, visit);
    if (change.table != shown && rules_->IsLeftOut(*change.table))
      return VisitRecord(change, visit);
    shown = change.table;
    return visit(change);
  });
}

absl::Status ShownChanges::VisitRecord(const Change& change, Visitor visit) const {
  if (!rules_->has_schema_changes || !rules_->IsRecord(change)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const capture::Record record, rules_->ParseRecord(change));
  const SchemaChange schema = rules_->Describe(record);
  if (schema.objects.empty() && record.failure.empty()) return absl::OkStatus();
  return visit({.kind = Change::Kind::kSchema, .schema = &schema, .lsn = change.lsn});
}

absl::Status ShownChanges::VisitTruncate(Change change, Visitor visit) const {
  std::vector<const Table*> tables(change.truncated.begin(), change.truncated.end());
  std::erase_if(tables, [&](const Table* table) { return rules_->IsLeftOut(*table); });
  change.truncated = tables;
  return tables.empty() ? absl::OkStatus() : visit(change);
}

}  // namespace pgbarge::cdc
