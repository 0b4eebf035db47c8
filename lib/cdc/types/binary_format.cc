#include <algorithm>
#include <bit>
#include <limits>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "lib/base/big_endian.h"
#include "lib/cdc/types/formats.h"
#include "proto_decode/cursor.h"

namespace pgbarge::cdc::binary_form {
namespace {

template <typename T>
std::optional<T> Load(absl::string_view bytes) {
  if (bytes.size() != sizeof(T)) return std::nullopt;
  return static_cast<T>(LoadBigEndian<std::make_unsigned_t<T>>(bytes.data()));
}

template <typename T>
std::optional<T> Finish(proto::Cursor& cursor, T value) {
  return cursor.Finish("value").ok() ? std::optional(std::move(value)) : std::nullopt;
}

}  // namespace

std::optional<bool> Bool(absl::string_view bytes) {
  return bytes.size() == 1 ? std::optional(bytes[0] != 0) : std::nullopt;
}

std::optional<int64_t> Int(absl::string_view bytes) {
  if (bytes.size() == sizeof(int16_t)) return Load<int16_t>(bytes);
  if (bytes.size() == sizeof(int32_t)) return Load<int32_t>(bytes);
  return Load<int64_t>(bytes);
}

std::optional<int64_t> ObjectId(absl::string_view bytes) { return Load<uint32_t>(bytes); }

std::optional<double> Double(absl::string_view bytes) {
  if (const auto bits = Load<uint32_t>(bytes)) return std::bit_cast<float>(*bits);
  if (const auto bits = Load<uint64_t>(bytes)) return std::bit_cast<double>(*bits);
  return std::nullopt;
}

// Digits are in base 10,000, and the first one counts 10,000 to the power of `weight`.
std::optional<std::string> Numeric(absl::string_view bytes) {
  proto::Cursor cursor(bytes);
  const int count = cursor.ReadU16();
  const int weight = static_cast<int16_t>(cursor.ReadU16());
  const uint16_t sign = cursor.ReadU16();
  const int scale = cursor.ReadU16();
  if (sign == 0xC000) return Finish<std::string>(cursor, "NaN");
  if (sign == 0xD000) return Finish<std::string>(cursor, "Infinity");
  if (sign == 0xF000) return Finish<std::string>(cursor, "-Infinity");
  std::vector<uint16_t> digits(count);
  for (uint16_t& digit : digits) digit = cursor.ReadU16();
  const auto digit = [&](int i) { return i >= 0 && i < count ? digits[i] : 0; };

  std::string text = absl::StrFormat("%s%d", sign == 0 ? "" : "-", weight < 0 ? 0 : digit(0));
  for (int i = 1; i <= weight; ++i) absl::StrAppendFormat(&text, "%04d", digit(i));
  if (scale > 0) text.push_back('.');
  const size_t length = text.size() + scale;
  for (int i = weight + 1; text.size() < length; ++i) {
    absl::StrAppendFormat(&text, "%04d", digit(i));
  }
  text.resize(length);
  return Finish(cursor, std::move(text));
}

std::optional<Uuid> ToUuid(absl::string_view bytes) {
  Uuid uuid;
  if (bytes.size() != uuid.size()) return std::nullopt;
  std::copy(bytes.begin(), bytes.end(), uuid.begin());
  return uuid;
}

std::optional<absl::string_view> Jsonb(absl::string_view bytes) {
  constexpr absl::string_view kVersion = "\1";
  return absl::ConsumePrefix(&bytes, kVersion) ? std::optional(bytes) : std::nullopt;
}

std::optional<absl::CivilDay> Date(absl::string_view bytes) {
  const std::optional<int32_t> days = Load<int32_t>(bytes);
  if (!days) return std::nullopt;
  if (*days == std::numeric_limits<int32_t>::max()) return absl::CivilDay::max();
  if (*days == std::numeric_limits<int32_t>::min()) return absl::CivilDay::min();
  return absl::CivilDay(2000, 1, 1) + *days;
}

std::optional<absl::Duration> TimeOfDay(absl::string_view bytes) {
  const std::optional<int64_t> micros = Load<int64_t>(bytes);
  return micros ? std::optional(absl::Microseconds(*micros)) : std::nullopt;
}

std::optional<absl::Time> Timestamp(absl::string_view bytes) {
  const std::optional<int64_t> micros = Load<int64_t>(bytes);
  if (!micros) return std::nullopt;
  if (*micros == std::numeric_limits<int64_t>::max()) return absl::InfiniteFuture();
  if (*micros == std::numeric_limits<int64_t>::min()) return absl::InfinitePast();
  return proto::kPostgresEpoch + absl::Microseconds(*micros);
}

std::optional<ArrayParts> ToArray(absl::string_view bytes) {
  constexpr uint32_t kNullLength = std::numeric_limits<uint32_t>::max();
  proto::Cursor cursor(bytes);
  const uint32_t depth = cursor.ReadU32();
  cursor.ReadBytes(2 * sizeof(uint32_t));  // Whether it has NULLs, and the elements' type.
  ArrayParts array;
  size_t count = depth == 0 ? 0 : 1;
  while (array.dimensions.size() < depth && cursor.ok()) {
    count *= array.dimensions.emplace_back(cursor.ReadU32());
    cursor.ReadU32();  // The lower bound.
  }
  while (array.elements.size() < count && cursor.ok()) {
    const uint32_t length = cursor.ReadU32();
    array.elements.push_back(length == kNullLength ? proto::Value()
                                                   : proto::Value{proto::Value::Kind::kBinary,
                                                                  cursor.ReadBytes(length)});
  }
  return Finish(cursor, std::move(array));
}

}  // namespace pgbarge::cdc::binary_form
