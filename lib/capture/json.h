// JSON whose strings are in a database's encoding, which need not be UTF-8.
#ifndef PGBARGE_LIB_CAPTURE_JSON_H_
#define PGBARGE_LIB_CAPTURE_JSON_H_

#include <postgres_ext.h>

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "nlohmann/json.hpp"

namespace pgbarge::capture {

using Json = nlohmann::json;

// Both leave the bytes of each string as they are.
absl::StatusOr<Json> ParseJson(absl::string_view text);
std::string JsonText(const Json& value);

// Returns a member of an object, or null if there is none.
const Json& Member(const Json& object, const std::string& key);

// These read a missing member as "", 0 and false.
std::string TextOf(const Json& object, const std::string& key);
Oid OidOf(const Json& object, const std::string& key);
inline bool IsSet(const Json& object, const std::string& key) {
  return Member(object, key) == true;
}

}  // namespace pgbarge::capture

#endif  // PGBARGE_LIB_CAPTURE_JSON_H_
