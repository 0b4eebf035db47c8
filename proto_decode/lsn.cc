#include "proto_decode/lsn.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace pgbarge {
namespace {

bool ParseHalf(absl::string_view text, uint32_t& half) {
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, half, 16);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

absl::StatusOr<Lsn> Lsn::Parse(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> halves =
      absl::StrSplit(absl::StripAsciiWhitespace(text), absl::MaxSplits('/', 1));
  uint32_t high = 0;
  uint32_t low = 0;
  if (!ParseHalf(halves.first, high) || !ParseHalf(halves.second, low)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "\"%s\" is not an LSN; write two hexadecimal numbers, such as 16/B374D848", text));
  }
  return Lsn(uint64_t{high} << 32 | low);
}

std::string Lsn::ToString() const {
  return absl::StrFormat("%X/%X", value_ >> 32, static_cast<uint32_t>(value_));
}

}  // namespace pgbarge
