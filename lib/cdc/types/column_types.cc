#include "lib/cdc/types/column_types.h"

#include <array>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/strip.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::cdc {
namespace {

struct BuiltIn {
  absl::string_view name;
  uint32_t oid;
  uint32_t array_oid;
  ValueType type;
};

constexpr auto kBuiltIns = std::to_array<BuiltIn>({
    {"bool", 16, 1000, ValueType::kBool},
    {"int2", 21, 1005, ValueType::kInt},
    {"int4", 23, 1007, ValueType::kInt},
    {"int8", 20, 1016, ValueType::kInt},
    {"oid", 26, 1028, ValueType::kOid},
    {"float4", 700, 1021, ValueType::kFloat},
    {"float8", 701, 1022, ValueType::kDouble},
    {"numeric", 1700, 1231, ValueType::kNumeric},
    {"text", 25, 1009, ValueType::kText},
    {"varchar", 1043, 1015, ValueType::kText},
    {"bpchar", 1042, 1014, ValueType::kText},
    {"name", 19, 1003, ValueType::kText},
    {"bytea", 17, 1001, ValueType::kBytes},
    {"uuid", 2950, 2951, ValueType::kUuid},
    {"json", 114, 199, ValueType::kJson},
    {"jsonb", 3802, 3807, ValueType::kJsonb},
    {"date", 1082, 1182, ValueType::kDate},
    {"time", 1083, 1183, ValueType::kTimeOfDay},
    {"timestamp", 1114, 1115, ValueType::kTimestamp},
    {"timestamptz", 1184, 1185, ValueType::kTimestampTz},
});

template <typename Key>
ValueType Find(Key BuiltIn::*field, Key key) {
  const auto* const found =
      absl::c_find_if(kBuiltIns, [&](const BuiltIn& known) { return known.*field == key; });
  return found == kBuiltIns.end() ? ValueType::kOther : found->type;
}

// Selects for each type that exists: its name under the role's own search path, the base type under
// its domains and arrays, and the number of array layers. An enum counts as text, as it is sent
// like text in both formats.
constexpr const char* kDescribeSql = R"(
    WITH RECURSIVE layers (top, modifier, oid, arrays, depth) AS (
        SELECT oid, modifier, oid, 0, 0 FROM unnest($1::oid[], $2::int[]) asked (oid, modifier)
        UNION ALL
        SELECT top, modifier, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
               arrays + (typtype <> 'd')::int, depth + 1
        FROM layers JOIN pg_type USING (oid) WHERE typtype = 'd' OR typinput = 'array_in'::regproc)
    SELECT DISTINCT ON (top, modifier) top, modifier, format_type(top, modifier),
           CASE typtype WHEN 'e' THEN 'text'::regtype::oid ELSE oid END, arrays
    FROM set_config('search_path', NULL, true), layers JOIN pg_type USING (oid)
    ORDER BY top, modifier, depth DESC)";

// Selects the columns of the primary key of table $1, if all of them are in $2.
constexpr const char* kPrimaryKeySql = R"(
    SELECT unnest(names) FROM (
        SELECT array_agg(attname::text) FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
        WHERE indrelid = $1 AND indisprimary) key (names)
    WHERE names <@ $2::text[])";

absl::Status MarkPrimaryKey(pg::Connection& source, Table& table) {
  if (table.identity == proto::ReplicaIdentity::kDefault) {
    for (Column& column : table.columns) column.is_primary_key = column.is_key;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      const pg::Result result,
      source.Query(kPrimaryKeySql, {absl::StrCat(table.oid),
                                    pg::ArrayLiteral(Collect(table.columns, &Column::name))}));
  const std::set<std::string> names = result.Texts();
  for (Column& column : table.columns) column.is_primary_key = names.contains(column.name);
  return absl::OkStatus();
}

}  // namespace

void ColumnTypes::DescribeBuiltIn(Table& table) {
  for (Column& column : table.columns) {
    const ValueType element = Find(&BuiltIn::array_oid, column.type_oid);
    column.is_array = element != ValueType::kOther;
    column.type = column.is_array ? element : Find(&BuiltIn::oid, column.type_oid);
  }
}

absl::Status ColumnTypes::Describe(pg::Connection& source, Table& table) {
  std::vector<uint32_t> oids;
  std::vector<int32_t> modifiers;
  for (const Column& column : table.columns) {
    if (known_.contains({column.type_oid, column.type_modifier})) continue;
    oids.push_back(column.type_oid);
    modifiers.push_back(column.type_modifier);
  }
  if (!oids.empty()) {
    ASSIGN_OR_RETURN(
        const pg::Result types,
        source.Query(kDescribeSql, {pg::ArrayLiteral(oids), pg::ArrayLiteral(modifiers)}));
    for (const pg::Row row : types.rows()) {
      const ValueType type =
          row.Int(4) > 1 ? ValueType::kOther : Find(&BuiltIn::oid, row.ObjectId(3));
      known_[{row.ObjectId(0), static_cast<int32_t>(row.Int(1))}] = {
          .type = type,
          .is_array = row.Int(4) == 1 && type != ValueType::kOther,
          .name = row.Text(2)};
    }
  }
  for (Column& column : table.columns) {
    const Description& description = known_
                                         .try_emplace({column.type_oid, column.type_modifier},
                                                      from_type_messages_[column.type_oid])
                                         .first->second;
    column.type = description.type;
    column.is_array = description.is_array;
    column.type_name = description.name;
  }
  return MarkPrimaryKey(source, table);
}

void ColumnTypes::RecordTypeMessage(const proto::Type& type) {
  absl::string_view name = type.name;
  const bool is_array = absl::ConsumePrefix(&name, "_");
  Description& announced = from_type_messages_[type.oid];
  announced.type = type.schema.empty() ? Find(&BuiltIn::name, name) : ValueType::kOther;
  announced.is_array = is_array && announced.type != ValueType::kOther;
  announced.name = absl::StrCat(name, is_array ? "[]" : "");
}

}  // namespace pgbarge::cdc
