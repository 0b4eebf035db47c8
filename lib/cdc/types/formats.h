// PostgreSQL's text and binary forms of values. Text is as pg::Connection's settings make it. Each
// function returns nullopt for malformed input.
#ifndef PGBARGE_LIB_CDC_TYPES_FORMATS_H_
#define PGBARGE_LIB_CDC_TYPES_FORMATS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "proto_decode/tuple.h"

namespace pgbarge::cdc {

using Uuid = std::array<uint8_t, 16>;

struct ArrayParts {
  std::vector<size_t> dimensions;
  std::vector<proto::Value> elements;
};

namespace text_form {

std::optional<bool> Bool(absl::string_view text);
std::optional<int64_t> Int(absl::string_view text);
std::optional<double> Float(absl::string_view text);
std::optional<double> Double(absl::string_view text);
std::optional<std::string> Bytes(absl::string_view text);
std::optional<Uuid> ToUuid(absl::string_view text);
std::optional<absl::CivilDay> Date(absl::string_view text);
std::optional<absl::Duration> TimeOfDay(absl::string_view text);
// Parses a timestamp, which is taken as UTC if it has no offset.
std::optional<absl::Time> Timestamp(absl::string_view text);
// Parses an array. Its elements point into `text` or `storage`.
std::optional<ArrayParts> ToArray(absl::string_view text, std::string& storage);

}  // namespace text_form

namespace binary_form {

std::optional<bool> Bool(absl::string_view bytes);
std::optional<int64_t> Int(absl::string_view bytes);  // Of 2, 4 or 8 bytes.
std::optional<int64_t> ObjectId(absl::string_view bytes);
std::optional<double> Double(absl::string_view bytes);  // Of 4 or 8 bytes.
std::optional<std::string> Numeric(absl::string_view bytes);
std::optional<Uuid> ToUuid(absl::string_view bytes);
std::optional<absl::string_view> Jsonb(absl::string_view bytes);
std::optional<absl::CivilDay> Date(absl::string_view bytes);
std::optional<absl::Duration> TimeOfDay(absl::string_view bytes);
std::optional<absl::Time> Timestamp(absl::string_view bytes);
std::optional<ArrayParts> ToArray(absl::string_view bytes);

}  // namespace binary_form
}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_TYPES_FORMATS_H_
