#include "lib/outbox/db/json.h"

#include "nlohmann/json.hpp"

namespace pgbarge::outbox {

using nlohmann::json;

std::map<std::string, std::string> ParseHeaders(absl::string_view text) {
  std::map<std::string, std::string> headers;
  if (text.empty()) return headers;
  const json object = json::parse(text.begin(), text.end(), nullptr, /*allow_exceptions=*/false);
  for (const auto& header : object.items()) {
    if (header.value().is_string()) headers.emplace(header.key(), header.value());
  }
  return headers;
}

std::string AsUtf8(const std::string& text) {
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

}  // namespace pgbarge::outbox
