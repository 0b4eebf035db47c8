#include "lib/base/byte_size.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace pgbarge {

absl::StatusOr<uint64_t> ParseByteSize(absl::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  absl::string_view number = lower;
  const bool needs_prefix = absl::ConsumeSuffix(&number, "ib");
  if (!needs_prefix) absl::ConsumeSuffix(&number, "b");
  const size_t power = number.empty() ? 0 : absl::string_view("kmgt").find(number.back()) + 1;
  if (power > 0) number.remove_suffix(1);
  number = absl::StripAsciiWhitespace(number);

  double value = 0;
  if ((needs_prefix && power == 0) ||
      number.find_first_not_of("0123456789.") != std::string::npos ||
      !absl::SimpleAtod(number, &value)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "\"%s\" is not a size; write a number and a unit, such as 64MB or 1.5GB", text));
  }
  const double bytes = std::ldexp(value, static_cast<int>(10 * power));
  if (bytes >= 0x1p62) {
    return absl::InvalidArgumentError(absl::StrFormat("size \"%s\" is too large", text));
  }
  return static_cast<uint64_t>(bytes);
}

std::string FormatByteSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  const int decimals = value < 100 && value != std::floor(value) ? 1 : 0;
  return absl::StrFormat("%.*f %s", decimals, value, kUnits[unit]);
}

}  // namespace pgbarge
