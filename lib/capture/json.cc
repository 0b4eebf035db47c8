#include "lib/capture/json.h"

namespace pgbarge::capture {
namespace {

// The JSON library takes only UTF-8. So it is given each byte as the character of that number.
std::string Widen(absl::string_view bytes) {
  std::string wide;
  for (const unsigned char byte : bytes) {
    if (byte >= 0x80) wide += static_cast<char>(0xC0 | byte >> 6);
    wide += static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte);
  }
  return wide;
}

std::string Narrow(absl::string_view wide) {
  std::string bytes;
  for (size_t i = 0; i < wide.size(); ++i) {
    const auto lead = static_cast<unsigned char>(wide[i]);
    const bool is_pair = lead >= 0x80 && i + 1 < wide.size();
    bytes += static_cast<char>(is_pair ? (lead & 3) << 6 | (wide[++i] & 0x3F) : lead);
  }
  return bytes;
}

// NOLINTNEXTLINE(misc-no-recursion): records nest only a few levels deep.
Json MapStrings(const Json& value, std::string (*map)(absl::string_view)) {
  if (value.is_string()) return map(value.get_ref<const std::string&>());
  if (!value.is_structured()) return value;
  Json mapped(value.type());
  for (const auto& item : value.items()) {
    (value.is_array() ? mapped.emplace_back() : mapped[map(item.key())]) =
        MapStrings(item.value(), map);
  }
  return mapped;
}

}  // namespace

absl::StatusOr<Json> ParseJson(absl::string_view text) {
  const Json wide = Json::parse(Widen(text), nullptr, /*allow_exceptions=*/false);
  if (wide.is_discarded()) return absl::InternalError("a record of a schema change is malformed");
  return MapStrings(wide, Narrow);
}

std::string JsonText(const Json& value) { return Narrow(MapStrings(value, Widen).dump()); }

const Json& Member(const Json& object, const std::string& key) {
  static const Json& null = *new Json();
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string TextOf(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  if (value.is_string()) return value;
  return value.is_null() ? "" : JsonText(value);
}

Oid OidOf(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  return value.is_number() ? value.get<Oid>() : 0;
}

}  // namespace pgbarge::capture
