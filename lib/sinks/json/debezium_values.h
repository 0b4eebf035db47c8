// Writes a column's values, and their Kafka Connect schema, as Debezium's connector for PostgreSQL
// does.
#ifndef PGBARGE_LIB_SINKS_JSON_DEBEZIUM_VALUES_H_
#define PGBARGE_LIB_SINKS_JSON_DEBEZIUM_VALUES_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "lib/cdc/value.h"

namespace pgbarge::sinks {

struct DebeziumModes {
  enum class Decimals { kPrecise, kString, kDouble };

  Decimals decimals = Decimals::kPrecise;
  bool intervals_as_strings = false;
  std::string placeholder =
      "__debezium_unavailable_value";  // For a TOASTed value that was not sent.
  bool is_bytes = false;               // As in text.h.
};

class DebeziumColumn {
 public:
  // `modes` must outlive it.
  DebeziumColumn(const cdc::Column& column, const DebeziumModes& modes);

  absl::Status Append(const cdc::Value& value, std::string& out) const;
  // Returns the members of its schema's JSON object, other than "optional" and "field".
  std::string Schema() const;

 private:
  enum class Type {
    kString,
    kBool,
    kBits,
    kInteger,
    kFloat,
    kDecimal,
    kBytes,
    kDate,
    kTime,
    kTimeWithZone,
    kTimestamp,
    kTimestampWithZone,
    kInterval,
    kPoint,
    kHstore,
    kGeometry
  };

  static Type TypeOf(const cdc::Column& column);
  absl::Status AppendElements(const cdc::Array& array, std::string& out) const;
  absl::Status AppendOne(const cdc::Value& value, std::string& out) const;
  absl::Status AppendTemporal(const cdc::Value& value, std::string& out) const;
  void AppendDecimal(std::string number, std::string& out) const;
  void AppendPlaceholder(std::string& out) const;
  std::string ElementSchema() const;
  std::string DecimalSchema() const;
  bool is_in_milliseconds() const {
    return column_.type_modifier >= 0 && column_.type_modifier <= 3;
  }

  const cdc::Column& column_;
  const DebeziumModes& modes_;
  Type type_;
  std::optional<int> scale_;  // Of a decimal whose values all have the same.
};

// These convert PostgreSQL's text forms.
//
// Returns the shortest big-endian two's complement of a whole number.
std::string TwosComplement(absl::string_view digits);
// Returns a bit string as a little-endian number, whose lowest bit is the string's last.
std::string PackBits(absl::string_view bits);
// Returns an interval in microseconds, with 365.25 / 12 days in a month, or else as an ISO 8601
// string.
std::string IntervalJson(absl::string_view text, bool as_string);
// Returns a time with time zone in UTC, as in "10:30:00.5Z".
std::string TimeInUtc(absl::string_view text);
std::string HstoreJson(absl::string_view text, bool is_bytes);

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_JSON_DEBEZIUM_VALUES_H_
