#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "lib/cdc/types/formats.h"

namespace pgbarge::cdc::text_form {
namespace {

// Reads the parts of a date or a time. Abseil's parser knows neither BC nor 24:00:00.
class TimeScanner {
 public:
  explicit TimeScanner(absl::string_view text) : rest_(text) {
    before_christ_ = absl::ConsumeSuffix(&rest_, " BC");
  }

  absl::CivilDay Day() {
    const int64_t year = Number("");
    const int64_t month = Number("-");
    return absl::CivilDay(before_christ_ ? 1 - year : year, month, Number("-"));
  }

  // Reads `lead`, the hours, and then as much of ":MM:SS.ffffff" as there is.
  absl::Duration Clock(absl::string_view lead) {
    absl::Duration time = absl::Hours(Number(lead));
    if (Sees(":")) time += absl::Minutes(Number(":"));
    if (Sees(":")) time += absl::Seconds(Number(":"));
    if (!Sees(".")) return time;
    const size_t before = rest_.size();
    absl::Duration fraction = absl::Seconds(Number("."));
    for (size_t digits = before - rest_.size() - 1; digits > 0; --digits) fraction /= 10;
    return time + fraction;
  }

  absl::Duration Offset() {
    if (Sees("-")) return -Clock("-");
    return Sees("+") ? Clock("+") : absl::ZeroDuration();
  }

  template <typename T>
  std::optional<T> Finish(T value) const {
    return ok_ && rest_.empty() ? std::optional(value) : std::nullopt;
  }

 private:
  bool Sees(absl::string_view text) const { return absl::StartsWith(rest_, text); }

  int64_t Number(absl::string_view lead) {
    ok_ &= absl::ConsumePrefix(&rest_, lead);
    const absl::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    rest_.remove_prefix(digits.size());
    int32_t number = 0;
    ok_ &= absl::SimpleAtoi(digits, &number);
    return number;
  }

  absl::string_view rest_;
  bool before_christ_;
  bool ok_ = true;
};

std::optional<std::string> FromHex(absl::string_view hex) {
  if (hex.size() % 2 != 0 || !absl::c_all_of(hex, absl::ascii_isxdigit)) return std::nullopt;
  return absl::HexStringToBytes(hex);
}

// Removes one array element from the front of `text`. A quoted one is unescaped into `storage`,
// which must have the capacity, so that earlier elements stay where they are.
proto::Value TakeElement(absl::string_view& text, std::string& storage) {
  if (!absl::ConsumePrefix(&text, "\"")) {
    const absl::string_view bare = text.substr(0, text.find_first_of(",}"));
    text.remove_prefix(bare.size());
    return bare == "NULL" ? proto::Value() : proto::Value{proto::Value::Kind::kText, bare};
  }
  const size_t start = storage.size();
  while (!text.empty() && !absl::ConsumePrefix(&text, "\"")) {
    if (text.size() > 1) absl::ConsumePrefix(&text, "\\");
    storage.push_back(text.front());
    text.remove_prefix(1);
  }
  return {proto::Value::Kind::kText, absl::string_view(storage).substr(start)};
}

}  // namespace

std::optional<bool> Bool(absl::string_view text) {
  return text == "t" || text == "f" ? std::optional(text == "t") : std::nullopt;
}

std::optional<int64_t> Int(absl::string_view text) {
  int64_t value = 0;
  return absl::SimpleAtoi(text, &value) ? std::optional(value) : std::nullopt;
}

std::optional<double> Float(absl::string_view text) {
  float value = 0;
  return absl::SimpleAtof(text, &value) ? std::optional<double>(value) : std::nullopt;
}

std::optional<double> Double(absl::string_view text) {
  double value = 0;
  return absl::SimpleAtod(text, &value) ? std::optional(value) : std::nullopt;
}

std::optional<std::string> Bytes(absl::string_view text) {
  return absl::ConsumePrefix(&text, "\\x") ? FromHex(text) : std::nullopt;
}

std::optional<Uuid> ToUuid(absl::string_view text) {
  return binary_form::ToUuid(FromHex(absl::StrReplaceAll(text, {{"-", ""}})).value_or(""));
}

std::optional<absl::CivilDay> Date(absl::string_view text) {
  if (text == "infinity") return absl::CivilDay::max();
  if (text == "-infinity") return absl::CivilDay::min();
  TimeScanner scanner(text);
  return scanner.Finish(scanner.Day());
}

std::optional<absl::Duration> TimeOfDay(absl::string_view text) {
  TimeScanner scanner(text);
  return scanner.Finish(scanner.Clock(""));
}

std::optional<absl::Time> Timestamp(absl::string_view text) {
  if (text == "infinity") return absl::InfiniteFuture();
  if (text == "-infinity") return absl::InfinitePast();
  TimeScanner scanner(text);
  absl::Time time = absl::FromCivil(scanner.Day(), absl::UTCTimeZone());
  time += scanner.Clock(" ");
  return scanner.Finish(time - scanner.Offset());
}

std::optional<ArrayParts> ToArray(absl::string_view text, std::string& storage) {
  text.remove_prefix(std::min(text.find('{'), text.size()));  // Bounds, as in "[0:1]=".
  ArrayParts array;
  if (text == "{}") return array;
  storage.reserve(text.size());
  std::vector<size_t> open;  // How many members each unclosed brace has so far.
  do {
    if (absl::ConsumePrefix(&text, "{")) {
      open.push_back(1);
      array.dimensions.resize(std::max(array.dimensions.size(), open.size()));
    } else if (open.empty() || text.empty()) {
      return std::nullopt;
    } else if (absl::ConsumePrefix(&text, ",")) {
      ++open.back();
    } else if (absl::ConsumePrefix(&text, "}")) {
      array.dimensions[open.size() - 1] = open.back();
      open.pop_back();
    } else {
      array.elements.push_back(TakeElement(text, storage));
    }
  } while (!open.empty());
  return text.empty() ? std::optional(std::move(array)) : std::nullopt;
}

}  // namespace pgbarge::cdc::text_form
