// The outbox's two uses of the JSON library, which is slow to compile and so stays out of headers.
#ifndef PGBARGE_LIB_OUTBOX_DB_JSON_H_
#define PGBARGE_LIB_OUTBOX_DB_JSON_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace pgbarge::outbox {

// Returns the members of a JSON object whose values are strings. Empty text has none.
std::map<std::string, std::string> ParseHeaders(absl::string_view text);

// Returns `text` with U+FFFD in place of each byte sequence that is not UTF-8.
std::string AsUtf8(const std::string& text);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DB_JSON_H_
