#include "lib/sinks/json/debezium_values.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "lib/base/big_endian.h"
#include "lib/base/status.h"
#include "lib/sinks/json/text.h"
#include "openssl/bn.h"

namespace pgbarge::sinks {
namespace {

constexpr uint32_t kMoneyOid = 790;
constexpr uint32_t kBitOid = 1560;
// What the JDBC driver, and so Debezium, has for the infinities.
constexpr absl::string_view kInfiniteFuture = "9223372036825200000";
constexpr absl::string_view kInfinitePast = "-9223372036832400000";

void AppendBase64(absl::string_view bytes, std::string& out) {
  absl::StrAppend(&out, "\"", absl::Base64Escape(bytes), "\"");
}

int64_t ToInteger(absl::string_view text) {
  return std::strtoll(std::string(text).c_str(), nullptr, 10);
}

// Reads "-12:34:56.5", or its start.
absl::Duration ToDuration(absl::string_view clock) {
  const bool is_negative = absl::ConsumePrefix(&clock, "-");
  absl::ConsumePrefix(&clock, "+");
  std::vector<std::string> parts = absl::StrSplit(clock, absl::ByAnyChar(":."));
  parts.resize(4);
  parts[3].resize(6, '0');
  const absl::Duration length =
      absl::Hours(ToInteger(parts[0])) + absl::Minutes(ToInteger(parts[1])) +
      absl::Seconds(ToInteger(parts[2])) + absl::Microseconds(ToInteger(parts[3]));
  return is_negative ? -length : length;
}

void AppendFloat(absl::string_view text, std::string& out) {
  const absl::string_view quote = IsNotFinite(text) ? "\"" : "";
  absl::StrAppend(&out, quote, text, quote);
}

void AppendPoint(absl::string_view text, std::string& out) {
  const std::pair<absl::string_view, absl::string_view> point =
      absl::StrSplit(text.substr(1, text.size() - 2), ',');
  std::string wkb("\x01\x01\0\0\0", 5);  // A little-endian point in well-known binary.
  for (const auto& [start, number] :
       {std::pair(R"({"x":)", point.first), std::pair(R"(,"y":)", point.second)}) {
    out += start;
    AppendFloat(number, out);
    double value = 0;
    std::ignore = absl::SimpleAtod(number, &value);
    for (int shift = 0; shift < 64; shift += 8)
      wkb += static_cast<char>(std::bit_cast<uint64_t>(value) >> shift);
  }
  absl::StrAppend(&out, R"(,"wkb":")", absl::Base64Escape(wkb), R"(","srid":null})");
}

// PostGIS writes extended well-known binary in hex: a byte order, a type with flags, and perhaps an
// SRID.
void AppendGeometry(absl::string_view hex, std::string& out) {
  constexpr uint32_t kHasSrid = 0x20000000;
  const std::string wkb = absl::HexStringToBytes(hex);
  const auto word = [&](size_t at) {
    const auto value = LoadBigEndian<uint32_t>(&wkb[at]);
    return wkb[0] == 0 ? value : __builtin_bswap32(value);
  };
  absl::StrAppend(&out, R"({"wkb":")", absl::Base64Escape(wkb), R"(","srid":)",
                  wkb.size() >= 9 && (word(1) & kHasSrid) != 0 ? absl::StrCat(word(5)) : "null",
                  "}");
}

// An extension's type may have its schema before it, and modifiers after it.
bool HasTypeName(const cdc::Column& column, absl::string_view name) {
  const absl::string_view type =
      absl::string_view(column.type_name).substr(0, column.type_name.find('('));
  return !absl::EndsWith(column.type_name, "]") && type.substr(type.rfind('.') + 1) == name;
}

std::string NamedSchema(absl::string_view type, absl::string_view name) {
  return absl::StrFormat(R"("type":"%s","name":"%s","version":1)", type, name);
}

}  // namespace

std::string TwosComplement(absl::string_view digits) {
  std::string bytes;
  if (int64_t small = 0; absl::SimpleAtoi(digits, &small)) {
    AppendBigEndian(static_cast<uint64_t>(small), bytes);
  } else {
    BIGNUM* number = nullptr;
    BN_dec2bn(&number, std::string(digits).c_str());
    const bool is_negative = BN_is_negative(number) != 0;
    if (is_negative) BN_add_word(number, 1);
    bytes.resize(BN_num_bytes(number) + 1);
    BN_bn2binpad(number, reinterpret_cast<unsigned char*>(bytes.data()),
                 static_cast<int>(bytes.size()));
    BN_free(number);
    for (char& byte : bytes) byte = static_cast<char>(is_negative ? ~byte : byte);
  }
  size_t sign_bytes = 0;
  while (sign_bytes + 1 < bytes.size() &&
         static_cast<int8_t>(bytes[sign_bytes]) == static_cast<int8_t>(bytes[sign_bytes + 1]) >> 7)
    ++sign_bytes;
  return bytes.substr(sign_bytes);
}

std::string PackBits(absl::string_view bits) {
  std::string bytes((bits.size() + 7) / 8, '\0');
  for (size_t i = 0; i < bits.size(); ++i) {
    if (bits[bits.size() - 1 - i] == '1')
      bytes[i / 8] = static_cast<char>(bytes[i / 8] | 1 << i % 8);
  }
  return bytes;
}

std::string IntervalJson(absl::string_view text, bool as_string) {
  if (absl::EndsWith(text, "infinity")) return JsonString(text, /*is_bytes=*/false);
  const std::vector<absl::string_view> words = absl::StrSplit(text, ' ');
  int64_t months = 0;
  int64_t days = 0;
  for (size_t i = 0; i + 1 < words.size(); i += 2) {
    (words[i + 1][0] == 'd' ? days : months) +=
        ToInteger(words[i]) * (words[i + 1][0] == 'y' ? 12 : 1);
  }
  absl::Duration time = words.size() % 2 == 1 ? ToDuration(words.back()) : absl::ZeroDuration();
  constexpr int64_t kSecondsInMonth = 2'629'800;
  if (!as_string)
    return absl::StrCat(absl::ToInt64Microseconds(absl::Seconds(months * kSecondsInMonth) +
                                                  absl::Hours(days * 24) + time));
  const int64_t hours = absl::IDivDuration(time, absl::Hours(1), &time);
  const int64_t minutes = absl::IDivDuration(time, absl::Minutes(1), &time);
  std::string seconds = absl::StrFormat("%.6f", absl::ToDoubleSeconds(time));
  seconds.erase(seconds.find_last_not_of('0') + 1);
  return absl::StrFormat(R"("P%dY%dM%dDT%dH%dM%sS")", months / 12, months % 12, days, hours,
                         minutes, absl::StripSuffix(seconds, "."));
}

std::string TimeInUtc(absl::string_view text) {
  const size_t zone = text.find_first_of("+-");
  return absl::FormatTime(
      "%H:%M:%E*SZ",
      absl::UnixEpoch() + ToDuration(text.substr(0, zone)) - ToDuration(text.substr(zone)),
      absl::UTCTimeZone());
}

// The text is like "a"=>"1", "b"=>NULL, with a backslash before each quote and backslash.
std::string HstoreJson(absl::string_view text, bool is_bytes) {
  std::string json = "{";
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      std::string item;
      for (++i; i < text.size() && text[i] != '"'; ++i) item += text[text[i] == '\\' ? ++i : i];
      AppendJsonString(item, is_bytes, json);
    } else if (text[i] == '>' || text[i] == ',' || text[i] == 'N') {
      json += text[i] == '>' ? ":" : text[i] == ',' ? "," : "null";
    }
  }
  return json + "}";
}

DebeziumColumn::DebeziumColumn(const cdc::Column& column, const DebeziumModes& modes)
    : column_(column), modes_(modes), type_(TypeOf(column)) {
  // The modifier is 4 more than the precision in its upper half, and the scale in its lowest 11
  // bits.
  if (const int scale = (column.type_modifier - 4) & 0x7ff; column.type_modifier >= 4)
    scale_ = scale < 0x400 ? scale : 0;
  if (column.type_oid == kMoneyOid) scale_ = 2;
}

DebeziumColumn::Type DebeziumColumn::TypeOf(const cdc::Column& column) {
  using cdc::ValueType;
  const std::map<ValueType, Type> by_accessor = {
      {ValueType::kBool, Type::kBool},
      {ValueType::kInt, Type::kInteger},
      {ValueType::kOid, Type::kInteger},
      {ValueType::kFloat, Type::kFloat},
      {ValueType::kDouble, Type::kFloat},
      {ValueType::kNumeric, Type::kDecimal},
      {ValueType::kBytes, Type::kBytes},
      {ValueType::kDate, Type::kDate},
      {ValueType::kTimeOfDay, Type::kTime},
      {ValueType::kTimestamp, Type::kTimestamp},
      {ValueType::kTimestampTz, Type::kTimestampWithZone}};
  const std::map<uint32_t, Type> by_oid = {{600, Type::kPoint},     {kMoneyOid, Type::kDecimal},
                                           {1186, Type::kInterval}, {1266, Type::kTimeWithZone},
                                           {kBitOid, Type::kBits},  {1562, Type::kBits}};
  if (column.type_oid == kBitOid && column.type_modifier == 1) return Type::kBool;
  if (by_accessor.contains(column.type)) return by_accessor.at(column.type);
  if (by_oid.contains(column.type_oid)) return by_oid.at(column.type_oid);
  if (column.type != ValueType::kOther) return Type::kString;
  if (HasTypeName(column, "hstore")) return Type::kHstore;
  return HasTypeName(column, "geometry") || HasTypeName(column, "geography") ? Type::kGeometry
                                                                             : Type::kString;
}

absl::Status DebeziumColumn::Append(const cdc::Value& value, std::string& out) const {
  if (value.is_unchanged()) {
    AppendPlaceholder(out);
    return absl::OkStatus();
  }
  if (!column_.is_array || value.is_null()) return AppendOne(value, out);
  ASSIGN_OR_RETURN(const cdc::Array array, value.AsArray());
  return AppendElements(array, out);
}

absl::Status DebeziumColumn::AppendElements(const cdc::Array& array, std::string& out) const {
  // The number of lists that start at element `index`, and so end before it.
  const auto edges = [&](size_t index) {
    size_t count = 0;
    for (size_t size = 1;
         count < array.dimensions().size() &&
         index % (size *= array.dimensions().rbegin()[static_cast<int>(count)]) == 0;)
      ++count;
    return count;
  };
  if (array.size() == 0) out += "[]";
  for (size_t i = 0; i < array.size(); ++i) {
    if (i > 0) out += ',';
    out.append(edges(i), '[');
    RETURN_IF_ERROR(AppendOne(array[i], out));
    out.append(edges(i + 1), ']');
  }
  return absl::OkStatus();
}

absl::Status DebeziumColumn::AppendOne(const cdc::Value& value, std::string& out) const {
  const absl::string_view text = value.bytes();
  if (value.is_null()) {
    out += "null";
    return absl::OkStatus();
  }
  // A composite type of the user's may have the name of an extension's type.
  const bool is_composite =
      (type_ == Type::kHstore || type_ == Type::kGeometry) && absl::StartsWith(text, "(");
  switch (is_composite ? Type::kString : type_) {
    case Type::kString:
      AppendJsonString(text, modes_.is_bytes, out);
      break;
    case Type::kBool:
      out += text == "t" || text == "1" ? "true" : "false";
      break;
    case Type::kBits:
      AppendBase64(PackBits(text), out);
      break;
    case Type::kInteger:
    case Type::kFloat:
      AppendFloat(text, out);
      break;
    case Type::kDecimal:
      AppendDecimal(std::string(text), out);
      break;
    case Type::kBytes:
      AppendBase64(absl::HexStringToBytes(text.substr(2)), out);
      break;
    case Type::kTimeWithZone:
      AppendJsonString(TimeInUtc(text), /*is_bytes=*/false, out);
      break;
    case Type::kInterval:
      out += IntervalJson(text, modes_.intervals_as_strings);
      break;
    case Type::kPoint:
      AppendPoint(text, out);
      break;
    case Type::kHstore:
      AppendJsonString(HstoreJson(text, modes_.is_bytes), /*is_bytes=*/false, out);
      break;
    case Type::kGeometry:
      AppendGeometry(text, out);
      break;
    default:
      return AppendTemporal(value, out);
  }
  return absl::OkStatus();
}

absl::Status DebeziumColumn::AppendTemporal(const cdc::Value& value, std::string& out) const {
  const absl::string_view text = value.bytes();
  const auto append_units = [&](absl::Duration length) {
    absl::StrAppend(&out, is_in_milliseconds() ? absl::ToInt64Milliseconds(length)
                                               : absl::ToInt64Microseconds(length));
  };
  if (absl::EndsWith(text, "infinity")) {
    type_ == Type::kTimestamp
        ? absl::StrAppend(&out, text[0] == '-' ? kInfinitePast : kInfiniteFuture)
        : AppendJsonString(text, /*is_bytes=*/false, out);
  } else if (type_ == Type::kDate) {
    ASSIGN_OR_RETURN(const absl::CivilDay day, value.AsDate());
    absl::StrAppend(&out, day - absl::CivilDay(1970));
  } else if (type_ == Type::kTime) {
    append_units(ToDuration(text));
  } else if (constexpr size_t kSeconds = sizeof("2000-01-01 00:00:00") - 1;
             type_ == Type::kTimestampWithZone && text[4] == '-' && absl::EndsWith(text, "+00")) {
    // Most servers run in UTC, and formatting a time is slow.
    const size_t digits = column_.type_modifier < 0 ? 6 : column_.type_modifier;
    std::string fraction(
        text.size() > kSeconds + 3 ? text.substr(kSeconds, text.size() - kSeconds - 3) : ".");
    fraction.resize(digits == 0 ? 0 : digits + 1, '0');
    absl::StrAppend(&out, "\"", text.substr(0, 10), "T", text.substr(11, 8), fraction, "Z\"");
  } else {
    ASSIGN_OR_RETURN(const absl::Time time, value.AsTime());
    const int digits = column_.type_modifier < 0 ? 6 : column_.type_modifier;
    type_ == Type::kTimestamp
        ? append_units(time - absl::UnixEpoch())
        : absl::StrAppend(
              &out, absl::FormatTime(absl::StrCat("\"%E4Y-%m-%dT%H:%M:%E", digits, "SZ\""), time,
                                     absl::UTCTimeZone()));
  }
  return absl::OkStatus();
}

void DebeziumColumn::AppendDecimal(std::string number, std::string& out) const {
  // Money is in locale C, as in "-$1,234.50".
  if (column_.type_oid == kMoneyOid)
    std::erase_if(number, [](char c) { return c == '$' || c == ','; });
  if (IsNotFinite(number) || modes_.decimals == DebeziumModes::Decimals::kString)
    return AppendJsonString(number, /*is_bytes=*/false, out);
  if (modes_.decimals == DebeziumModes::Decimals::kDouble) return AppendFloat(number, out);
  const size_t point = number.find('.');
  const size_t scale = point == std::string::npos ? 0 : number.size() - point - 1;
  if (point != std::string::npos) number.erase(point, 1);
  if (!scale_) absl::StrAppend(&out, R"({"scale":)", scale, R"(,"value":)");
  AppendBase64(TwosComplement(number), out);
  if (!scale_) out += '}';
}

// Where a list of numbers or some bytes are expected, Debezium has the placeholder's bytes.
void DebeziumColumn::AppendPlaceholder(std::string& out) const {
  if (column_.is_array) out += '[';
  if (column_.is_array && type_ == Type::kInteger) {
    for (const char byte : modes_.placeholder)
      absl::StrAppend(&out, out.back() == '[' ? "" : ",", static_cast<int>(byte));
  } else if (type_ == Type::kBytes || type_ == Type::kBits) {
    AppendBase64(modes_.placeholder, out);
  } else {
    const std::string text = JsonString(modes_.placeholder, /*is_bytes=*/false);
    out += type_ == Type::kHstore
               ? JsonString(absl::StrCat("{", text, ":", text, "}"), /*is_bytes=*/false)
               : text;
  }
  if (column_.is_array) out += ']';
}

std::string DebeziumColumn::Schema() const {
  return column_.is_array
             ? absl::StrCat(R"("type":"array","items":{)", ElementSchema(), R"(,"optional":true})")
             : ElementSchema();
}

std::string DebeziumColumn::ElementSchema() const {
  constexpr const char* kGeometryFields =
      R"({"type":"bytes","optional":true,"field":"wkb"},{"type":"int32","optional":true,"field":"srid"}])";
  const std::map<uint32_t, const char*> integers = {
      {21, "int16"}, {1005, "int16"}, {23, "int32"}, {1007, "int32"}};
  switch (type_) {
    case Type::kBool:
      return R"("type":"boolean")";
    case Type::kBits:
      return absl::StrCat(NamedSchema("bytes", "io.debezium.data.Bits"),
                          R"(,"parameters":{"length":")",
                          column_.type_modifier < 0 ? INT32_MAX : column_.type_modifier, "\"}");
    case Type::kInteger:
      return absl::StrCat(
          R"("type":")",
          integers.contains(column_.type_oid) ? integers.at(column_.type_oid) : "int64", "\"");
    case Type::kFloat:
      return column_.type == cdc::ValueType::kFloat ? R"("type":"float")" : R"("type":"double")";
    case Type::kDecimal:
      return DecimalSchema();
    case Type::kBytes:
      return R"("type":"bytes")";
    case Type::kDate:
      return NamedSchema("int32", "io.debezium.time.Date");
    case Type::kTime:
      return is_in_milliseconds() ? NamedSchema("int32", "io.debezium.time.Time")
                                  : NamedSchema("int64", "io.debezium.time.MicroTime");
    case Type::kTimeWithZone:
      return NamedSchema("string", "io.debezium.time.ZonedTime");
    case Type::kTimestamp:
      return NamedSchema("int64", is_in_milliseconds() ? "io.debezium.time.Timestamp"
                                                       : "io.debezium.time.MicroTimestamp");
    case Type::kTimestampWithZone:
      return NamedSchema("string", "io.debezium.time.ZonedTimestamp");
    case Type::kInterval:
      return modes_.intervals_as_strings ? NamedSchema("string", "io.debezium.time.Interval")
                                         : NamedSchema("int64", "io.debezium.time.MicroDuration");
    case Type::kPoint:
      return absl::StrCat(
          NamedSchema("struct", "io.debezium.data.geometry.Point"),
          R"(,"fields":[{"type":"double","optional":false,"field":"x"},{"type":"double","optional":false,"field":"y"},)",
          kGeometryFields);
    case Type::kGeometry:
      return absl::StrCat(NamedSchema("struct", "io.debezium.data.geometry.Geometry"),
                          R"(,"fields":[)", kGeometryFields);
    default:
      break;
  }
  if (column_.type == cdc::ValueType::kUuid) return NamedSchema("string", "io.debezium.data.Uuid");
  const bool is_json = type_ == Type::kHstore || column_.type == cdc::ValueType::kJson ||
                       column_.type == cdc::ValueType::kJsonb;
  return is_json ? NamedSchema("string", "io.debezium.data.Json") : R"("type":"string")";
}

std::string DebeziumColumn::DecimalSchema() const {
  if (modes_.decimals != DebeziumModes::Decimals::kPrecise)
    return modes_.decimals == DebeziumModes::Decimals::kString ? R"("type":"string")"
                                                               : R"("type":"double")";
  if (scale_)
    return absl::StrCat(NamedSchema("bytes", "org.apache.kafka.connect.data.Decimal"),
                        R"(,"parameters":{"scale":")", *scale_, "\"}");
  return NamedSchema("struct", "io.debezium.data.VariableScaleDecimal") +
         R"(,"fields":[{"type":"int32","optional":false,"field":"scale"},{"type":"bytes","optional":false,"field":"value"}])";
}

}  // namespace pgbarge::sinks
