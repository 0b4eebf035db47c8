#include "lib/cdc/value.h"

#include <optional>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/cdc/types/formats.h"

namespace pgbarge::cdc {
namespace {

std::optional<absl::string_view> View(absl::string_view bytes) { return bytes; }
std::optional<std::string> Copy(absl::string_view bytes) { return std::string(bytes); }

}  // namespace

bool Value::Is(ValueType type) const {
  return column_ != nullptr && column_->type == type && column_->is_array == is_element_;
}

absl::Status Value::Check(const char* wanted, bool fits) const {
  if (column_ == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the row has no column \"%s\"", *missing_name_));
  }
  if (fits && sent_.has_bytes()) return absl::OkStatus();
  const std::string subject =
      absl::StrFormat("%scolumn \"%s\"", is_element_ ? "an element of " : "", column_->name);
  if (!fits) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot read %s as %s: the column's type is %s", subject, wanted,
        column_->type_name.empty() ? absl::StrCat("OID ", column_->type_oid) : column_->type_name));
  }
  return is_null() ? absl::NotFoundError(subject + " is NULL")
                   : absl::FailedPreconditionError(subject + " is unchanged, and was not sent");
}

template <typename T, typename Text, typename Binary>
absl::StatusOr<T> Value::Read(const char* wanted, bool fits, Text text, Binary binary) const {
  RETURN_IF_ERROR(Check(wanted, fits));
  std::optional<T> value = is_binary() ? binary(bytes()) : text(bytes());
  if (value) return *std::move(value);
  return absl::DataLossError(
      absl::StrFormat("column \"%s\" does not hold %s", column_->name, wanted));
}

absl::StatusOr<bool> Value::AsBool() const {
  return Read<bool>("a boolean", Is(ValueType::kBool), text_form::Bool, binary_form::Bool);
}

absl::StatusOr<int64_t> Value::AsInt() const {
  const bool is_oid = Is(ValueType::kOid);
  return Read<int64_t>("an integer", is_oid || Is(ValueType::kInt), text_form::Int,
                       is_oid ? binary_form::ObjectId : binary_form::Int);
}

absl::StatusOr<double> Value::AsDouble() const {
  const bool is_float = Is(ValueType::kFloat);
  return Read<double>("a floating-point number", is_float || Is(ValueType::kDouble),
                      is_float ? text_form::Float : text_form::Double, binary_form::Double);
}

absl::StatusOr<std::string> Value::AsNumeric() const {
  return Read<std::string>("a numeric", Is(ValueType::kNumeric), Copy, binary_form::Numeric);
}

absl::StatusOr<absl::string_view> Value::AsText() const {
  return Read<absl::string_view>(
      "text", Is(ValueType::kText) || (Is(ValueType::kOther) && !is_binary()), View, View);
}

absl::StatusOr<std::string> Value::AsBytes() const {
  return Read<std::string>("bytes", Is(ValueType::kBytes), text_form::Bytes, Copy);
}

absl::StatusOr<Uuid> Value::AsUuid() const {
  return Read<Uuid>("a UUID", Is(ValueType::kUuid), text_form::ToUuid, binary_form::ToUuid);
}

absl::StatusOr<absl::string_view> Value::AsJson() const {
  const bool is_jsonb = Is(ValueType::kJsonb);
  return Read<absl::string_view>("JSON", is_jsonb || Is(ValueType::kJson), View,
                                 is_jsonb ? binary_form::Jsonb : View);
}

absl::StatusOr<absl::CivilDay> Value::AsDate() const {
  return Read<absl::CivilDay>("a date", Is(ValueType::kDate), text_form::Date, binary_form::Date);
}

absl::StatusOr<absl::Duration> Value::AsTimeOfDay() const {
  return Read<absl::Duration>("a time of day", Is(ValueType::kTimeOfDay), text_form::TimeOfDay,
                              binary_form::TimeOfDay);
}

absl::StatusOr<absl::Time> Value::AsTime(absl::TimeZone zone) const {
  const bool has_zone = Is(ValueType::kTimestampTz);
  ASSIGN_OR_RETURN(const absl::Time time,
                   Read<absl::Time>("a timestamp", has_zone || Is(ValueType::kTimestamp),
                                    text_form::Timestamp, binary_form::Timestamp));
  if (has_zone || time == absl::InfiniteFuture() || time == absl::InfinitePast()) return time;
  const absl::TimeZone::CivilInfo clock = absl::UTCTimeZone().At(time);
  return absl::FromCivil(clock.cs, zone) + clock.subsecond;
}

absl::StatusOr<Array> Value::AsArray() const {
  const auto unescaped = std::make_shared<std::string>();
  ASSIGN_OR_RETURN(ArrayParts parts,
                   Read<ArrayParts>(
                       "an array", column_ != nullptr && column_->is_array && !is_element_,
                       [&](absl::string_view text) { return text_form::ToArray(text, *unescaped); },
                       binary_form::ToArray));
  Array array;
  array.dimensions_ = std::move(parts.dimensions);
  array.unescaped_ = unescaped;
  array.elements_.reserve(parts.elements.size());
  for (const proto::Value& element : parts.elements) {
    array.elements_.push_back({column_, element, /*is_element=*/true});
  }
  return array;
}

Value Row::operator[](absl::string_view column) const {
  for (Value value : *this) {
    if (value.column()->name == column) return value;
  }
  Value missing(nullptr, {});
  missing.missing_name_ = std::make_shared<std::string>(column);
  return missing;
}

}  // namespace pgbarge::cdc
