// The outbox's uses of a JSON library.
#ifndef PGBARGE_LIB_OUTBOX_DB_JSON_H_
#define PGBARGE_LIB_OUTBOX_DB_JSON_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace pgbarge::outbox {

// The strings of a JSON object. Empty text has none.
std::map<std::string, std::string> ParseHeaders(absl::string_view text);

// With U+FFFD for what is not UTF-8.
std::string AsUtf8(const std::string& text);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_JSON_H_
