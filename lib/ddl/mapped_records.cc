#include "lib/ddl/mapped_records.h"

#include "absl/strings/str_split.h"
#include "lib/base/status.h"
#include "lib/capture/capture.h"
#include "lib/catalog/descriptions.h"
#include "lib/mapping/target_sql.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::ddl {
namespace {

using catalog::TableName;
using mapping::FirstName;

// No column of a table has this number or a higher one.
constexpr int kFirstFilledColumn = 1601;

TableName NameInSchema(const Json& object) { return {SchemaOf(object), TextOf(object, "name")}; }

bool HasIndex(const Json& object) {
  return IsKind(object, {"index"}) ||
         absl::c_linear_search(std::array{"p", "u", "x"}, TextOf(object, "constraint_type"));
}

void LearnObjects(const mapping::TableMapping& mapping, const std::vector<Json>& objects) {
  mapping::SourceNames names;
  for (const Json& object : objects) {
    const TableName parent = FirstName(TextOf(object, "parent"));
    if (IsKind(object, {"table"})) names.tables.insert(NameInSchema(object));
    if (IsKind(object, {"column"})) names.columns.emplace(parent, TextOf(object, "name"));
    if (HasIndex(object)) names.tables_of_parts[NameInSchema(object)] = parent;
    if (object.contains("owned_by"))
      names.tables_of_parts[NameInSchema(object)] = FirstName(TextOf(object, "owned_by"));
    if (object.contains("bound"))
      names.parents[NameInSchema(object)] = FirstName(object["parents"][0].get<std::string>());
  }
  mapping.Learn(std::move(names));
}

void AddFilledColumns(const mapping::TableMapping& mapping, const Json& table,
                      std::vector<Json>& columns) {
  int number = kFirstFilledColumn;
  for (const mapping::Share& share : mapping.FilledSharesOf(NameInSchema(table))) {
    columns.push_back(
        {{"class", catalog::kPgClass},
         {"oid", table["oid"]},
         {"sub", number++},
         {"kind", "column"},
         {"type", "table column"},
         {"identity", TextOf(table, "identity") + "." + pg::QuoteIfNeeded(share.column)},
         {"name", share.column},
         {"parent", table["identity"]},
         {"table", table["oid"]},
         {"relkind", table.contains("partition_key") ? "p" : "r"},
         {"depth", table["depth"]},
         {"is_local", Member(table, "parents").empty()},
         {"owner", table["owner"]},
         {"data_type", share.type},
         {"not_null", true}});
  }
}

void MapName(const mapping::TableMapping& mapping, Json& object) {
  if (IsKind(object, {"schema"})) {
    object["source_name"] = object["name"];
    object["name"] = mapping.TargetSchema(TextOf(object, "name"));
  } else if (!IsKind(object, {"extension"}) && (object.contains("schema") || HasIndex(object))) {
    const TableName name = mapping.TargetName(NameInSchema(object), !object.contains("arguments"));
    object["name"] = name.name;
    if (object.contains("schema")) object["schema"] = name.schema;
  }
}

void MapDescription(const mapping::TableMapping& mapping, Json& object) {
  const TableName table = FirstName(TextOf(object, "parent"));
  MapName(mapping, object);
  object["identity"] =
      mapping::TargetIdentity(mapping, TextOf(object, "type"), TextOf(object, "identity"));
  const auto map = [&](Json& text) {
    text = mapping::TargetSql(mapping, text.get<std::string>(), table);
  };
  for (const char* property :
       {"arguments", "collation", "data_type", "default", "definition", "function", "owned_by",
        "parent", "partition_key", "referenced_name"}) {
    if (object.contains(property)) map(object[property]);
  }
  if (object.contains("parents")) absl::c_for_each(object["parents"], map);
  if (!object.contains("entries")) return;
  for (Json& entry : object["entries"]) {
    if (entry[1].is_string()) entry[1] = mapping.TargetSchema(entry[1]);
  }
}

// The source's own schemas come last, as extensions stay there.
std::string MappedSearchPath(const mapping::TableMapping& mapping, const std::string& path) {
  std::string mapped;
  for (const pg::Token& token : pg::Tokenize(path)) {
    if (!token.Is(","))
      mapped += pg::QuoteIdentifier(mapping.TargetSchema(pg::NameOf(token))) + ", ";
  }
  return mapped + path;
}

}  // namespace

void MapDescriptions(const mapping::TableMapping& mapping, std::vector<Json>& objects) {
  if (!mapping.reshapes()) return;
  LearnObjects(mapping, objects);
  std::vector<Json> filled;
  for (const Json& object : objects) {
    if (IsKind(object, {"table"})) AddFilledColumns(mapping, object, filled);
  }
  absl::c_move(filled, std::back_inserter(objects));
  for (Json& object : objects) MapDescription(mapping, object);
}

void MapRecord(const mapping::TableMapping& mapping, capture::Record& record) {
  MapDescriptions(mapping, record.objects);
  for (capture::TableNews& table : record.tables) {
    table.target_name = mapping.TargetTable(table.name);
    table.own_rows = mapping.OwnRowsSql(table.name);
    // A copy fills the columns of shares, and the rows in a record lack them.
    table.is_filtered |= !table.own_rows.empty();
  }
  if (!mapping.renames()) return;
  for (capture::Dropped& dropped : record.dropped) {
    const std::string identity = dropped.name.substr(dropped.type.size() + 1);
    if (dropped.type == "table") mapping.Learn({.tables = {FirstName(identity)}});
    dropped.name = dropped.type + " " + mapping::TargetIdentity(mapping, dropped.type, identity);
  }
  record.query = mapping::TargetSql(mapping, record.query);
  record.search_path = MappedSearchPath(mapping, record.search_path);
}

absl::StatusOr<Json> DescribeForTarget(pg::Connection& source, const mapping::TableMapping& mapping,
                                       const Json& description) {
  ASSIGN_OR_RETURN(Json now, capture::DescribeAgain(source, description));
  if (!now.is_null() && mapping.reshapes()) MapDescription(mapping, now);
  return now;
}

std::string SourceNameOf(const Json& schema) {
  return TextOf(schema, schema.contains("source_name") ? "source_name" : "name");
}

}  // namespace pgbarge::ddl
