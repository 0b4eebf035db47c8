#include "lib/sinks/json/text.h"

#include "nlohmann/json.hpp"
#include "utf8.h"

namespace pgbarge::sinks {
namespace {

constexpr uint32_t kEscapeBase = 0xEF00;

// Every byte is looked at, so that the compiler can take many at once.
bool IsPlainAscii(absl::string_view text) {
  uint8_t others = 0;
  for (const char c : text)
    others |= static_cast<uint8_t>(static_cast<int8_t>(c) < ' ') | static_cast<uint8_t>(c == '"') |
              static_cast<uint8_t>(c == '\\');
  return others == 0;
}

}  // namespace

std::string ToUtf8(absl::string_view text, bool is_bytes) {
  std::string valid;
  const auto escape = [&](const char* from, const char* to) {
    for (; from != to; ++from)
      utf8::append(kEscapeBase + static_cast<uint8_t>(*from), std::back_inserter(valid));
  };
  for (const char* at = text.begin(); at != text.end();) {
    const char* const invalid = utf8::find_invalid(at, text.end());
    while (is_bytes && at != invalid) {
      const char* const start = at;
      if (const uint32_t code = utf8::unchecked::next(at);
          code >= kEscapeBase + 0x80 && code <= kEscapeBase + 0xFF) {
        escape(start, at);
      } else {
        valid.append(start, at);
      }
    }
    valid.append(at, invalid);
    if (invalid == text.end()) break;
    escape(invalid, at = invalid + 1);
  }
  return valid;
}

void AppendJsonString(absl::string_view text, bool is_bytes, std::string& out) {
  if (!IsPlainAscii(text)) {
    out += nlohmann::json(ToUtf8(text, is_bytes)).dump();
    return;
  }
  out.push_back('"');
  out.append(text.data(), text.size());
  out.push_back('"');
}

}  // namespace pgbarge::sinks
