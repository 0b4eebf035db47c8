#include "lib/verify/comparable_values.h"

#include <initializer_list>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/pg/quote.h"

namespace pgbarge::verify {
namespace {

using Form = HashInput::Form;
using Names = std::initializer_list<absl::string_view>;

// jsonb orders keys by their length in bytes, which depends on the encoding. This lists the nodes
// of a document that is not all ASCII, each with its path, in an order that does not.
constexpr absl::string_view kJsonbNodesSql = R"(
    CASE WHEN %1$s::text COLLATE "C" !~ '[^\x01-\x7f]' THEN %1$s::text WHEN %1$s IS NOT NULL THEN (
        WITH RECURSIVE nodes (path, node) AS (
            SELECT '' COLLATE "C", %1$s::jsonb
            UNION ALL
            SELECT path || step, child FROM nodes, LATERAL (
                SELECT to_json(key)::text, value
                FROM jsonb_each(CASE WHEN jsonb_typeof(node) = 'object' THEN node END)
                UNION ALL
                SELECT '[' || ordinality || ']', value
                FROM jsonb_array_elements(CASE WHEN jsonb_typeof(node) = 'array' THEN node END)
                     WITH ORDINALITY) children (step, child))
        SELECT string_agg(path || '=' || CASE WHEN jsonb_typeof(node) IN ('object', 'array')
                                         THEN jsonb_typeof(node) ELSE node::text END,
                          ',' ORDER BY textsend(path))
        FROM nodes) END)";

bool Is(const ValueType& type, Names names) { return absl::c_linear_search(names, type.name); }
bool IsInteger(const ValueType& type) { return Is(type, {"int2", "int4", "int8"}); }
bool IsFloat(const ValueType& type) { return Is(type, {"float4", "float8"}); }
bool IsNumber(const ValueType& type) {
  return IsInteger(type) || IsFloat(type) || type.name == "numeric";
}
bool IsString(const ValueType& type) { return Is(type, {"text", "varchar", "bpchar"}); }
bool IsDateOrTimestamp(const ValueType& type) {
  return Is(type, {"date", "timestamp", "timestamptz"});
}

// Whether any part of the type is one of `names`.
bool Holds(const ValueType& type, Names names) {
  return absl::c_any_of(names, [&](absl::string_view name) {
    return absl::StrContains(type.binary_form, pg::QuoteIdentifier(name));
  });
}

const ValueType& ElementOrSelf(const ValueType& type) {
  return type.element != nullptr ? *type.element : type;
}

bool KeepsSpelling(const ValueType& type) {
  return IsString(type) || Is(type, {"json", "xml", "name"});
}

template <typename MakeSql>
Both<HashInput> Each(Form form, const Both<Value>& values, const MakeSql& make_sql) {
  return {{{form, make_sql(values[kSource])}, {form, make_sql(values[kTarget])}}};
}

std::string CastSql(const Value& value, const std::string& type) {
  return absl::StrFormat("(%s)::%s", value.type.name == type ? value.sql : OutputSql(value),
                         pg::QuoteIdentifier(type));
}

bool JsonbOrderDiffers(const ValueType& type, const Both<TableInfo>& infos) {
  return Holds(type, {"jsonb"}) && infos[kSource].server_encoding != infos[kTarget].server_encoding;
}

// Whether equal values of this type, which both sides have, are sent as the same bytes and others
// are not.
bool HasExactBinaryForm(const ValueType& type, const Both<TableInfo>& infos) {
  constexpr int kInfiniteIntervals = 170000;  // Older servers read them as finite ones.
  if (Holds(type, {"interval"}) && (infos[kSource].version < kInfiniteIntervals) !=
                                       (infos[kTarget].version < kInfiniteIntervals)) {
    return false;
  }
  // These hold floats, and NaN has many bit patterns.
  if (Holds(type, {"point", "line", "lseg", "box", "path", "polygon", "circle"})) return false;
  // Containers of users' types embed OIDs. An extension's base type has a quoted name as its form.
  return type.name.empty() ? absl::StartsWith(type.binary_form, "\"") : !type.binary_form.empty();
}

std::string BinarySql(const Value& value) {
  if (value.type.name.empty()) {
    // Needs no privilege on the type's schema. The first 8 bytes are a count and the OID.
    return absl::StrFormat("substr(record_send(ROW(%s)), 9)", value.sql);
  }
  if (value.type.element == nullptr) {
    return absl::StrCat(value.type.send_function, "(", value.sql, ")");
  }
  // The flag for NULLs is left out: it stays set when the last NULL is overwritten.
  return absl::StrFormat("overlay(array_send(%s) PLACING '' FROM 5 FOR 4)",
                         IsFloat(*value.type.element)
                             ? absl::StrFormat("array_replace(%s, 'NaN', 'NaN')", value.sql)
                             : value.sql);
}

Both<HashInput> OfOneType(const Both<Value>& values, const Both<TableInfo>& infos) {
  const ValueType& type = values[kTarget].type;
  if (type.name == "jsonb" && JsonbOrderDiffers(type, infos)) {
    return Each(Form::kText, values,
                [](const Value& value) { return absl::StrFormat(kJsonbNodesSql, value.sql); });
  }
  return HasExactBinaryForm(type, infos) ? Each(Form::kBytea, values, BinarySql)
                                         : Each(Form::kText, values, OutputSql);
}

std::optional<Both<HashInput>> OfNumbers(const Both<Value>& values) {
  const ValueType& from = values[kSource].type;
  const ValueType& to = values[kTarget].type;
  if (IsInteger(from) && IsInteger(to)) {
    return Each(Form::kBigint, values, [](const Value& value) { return value.sql + "::int8"; });
  }
  if (IsFloat(from) && IsFloat(to)) {
    return Each(Form::kFloat8, values, [&](const Value& value) {
      return from.name == to.name ? value.sql + "::float8" : CastSql(value, "float8");
    });
  }
  if (!(IsNumber(from) || IsString(from)) || !(IsNumber(to) || to.name == "money")) return {};
  // Zeros at the end count, unless it is the target's type that decides on them.
  const bool keeps_scale =
      to.name == "numeric" &&
      (to.modifier < 0 || (from.name == to.name && from.modifier == to.modifier));
  return Each(Form::kBytea, values, [&](const Value& value) {
    const std::string number =
        value.type.name == "money" ? value.sql + "::numeric" : CastSql(value, "numeric");
    return absl::StrCat("numeric_send(", keeps_scale ? "" : "trim_scale", "(", number, "))");
  });
}

// As the clock on the wall read for the session that wrote or read the text.
HashInput OfDateOrTimestamp(const Value& value, const TableInfo& info) {
  const std::string local =
      value.type.name == "timestamptz"
          ? absl::StrCat(value.sql, " AT TIME ZONE ", pg::QuoteLiteral(info.time_zone))
          : value.sql + "::timestamp";
  return {Form::kBytea, absl::StrCat("timestamp_send(", local, ")")};
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the type's definition.
Both<HashInput> OfElements(const Both<Value>& arrays, const Both<TableInfo>& infos) {
  Both<HashInput> inputs = MakeHashInputs({{{"elements.element", *arrays[kSource].type.element},
                                            {"elements.element", *arrays[kTarget].type.element}}},
                                          infos);
  for (const size_t side : {kSource, kTarget}) {
    inputs[side] = {Form::kText, absl::StrFormat(R"(
        CASE WHEN %1$s IS NOT NULL THEN concat(array_dims(%1$s), ARRAY(
            SELECT %2$s FROM (SELECT unnest(%1$s) AS element) elements)) END)",
                                                 arrays[side].sql, inputs[side].sql)};
  }
  return inputs;
}

}  // namespace

std::string OutputSql(const Value& value) {
  if (Is(value.type, {"text", "varchar"})) return value.sql + "::text";
  // IS NULL would also be true of a composite whose fields are all NULL.
  return absl::StrFormat("CASE WHEN num_nulls(%1$s) = 0 THEN concat(%1$s) END", value.sql);
}

std::optional<size_t> SideOfTimeZone(const Both<Value>& values) {
  const ValueType& from = values[kSource].type;
  const ValueType& to = values[kTarget].type;
  const bool on_source = Holds(from, {"timestamptz"});
  if (on_source == Holds(to, {"timestamptz"}) || (IsDateOrTimestamp(from) && IsDateOrTimestamp(to)))
    return {};
  return on_source ? kSource : kTarget;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the type's definition.
Both<HashInput> MakeHashInputs(const Both<Value>& values, const Both<TableInfo>& infos) {
  const ValueType& from = values[kSource].type;
  const ValueType& to = values[kTarget].type;
  const bool same_type = from.name == to.name && from.binary_form == to.binary_form;
  const bool same_modifier =
      same_type && ElementOrSelf(from).modifier == ElementOrSelf(to).modifier;

  if (std::optional<Both<HashInput>> numbers = OfNumbers(values)) return *std::move(numbers);
  if (to.name == "bpchar" && !same_modifier) {
    return Each(Form::kText, values,
                [](const Value& value) { return absl::StrCat("rtrim(", OutputSql(value), ")"); });
  }
  if (KeepsSpelling(to)) return Each(Form::kText, values, OutputSql);
  if (from.element != nullptr && to.element != nullptr && !to.element->name.empty() &&
      (!same_modifier || JsonbOrderDiffers(to, infos))) {
    return OfElements(values, infos);
  }
  if (same_type) return OfOneType(values, infos);
  if (IsDateOrTimestamp(from) && IsDateOrTimestamp(to)) {
    return {OfDateOrTimestamp(values[kSource], infos[kSource]),
            OfDateOrTimestamp(values[kTarget], infos[kTarget])};
  }
  // The source can convert its values itself, if it has the type and that drops no part of them.
  if (to.name.empty() || to.binary_form.empty() || Is(to, {"date", "time", "timetz", "char"})) {
    return Each(Form::kText, values, OutputSql);
  }
  return OfOneType({{{CastSql(values[kSource], to.name), to}, values[kTarget]}}, infos);
}

}  // namespace pgbarge::verify
