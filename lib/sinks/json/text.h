// Writes a source's text as JSON strings.
#ifndef PGBARGE_LIB_SINKS_JSON_TEXT_H_
#define PGBARGE_LIB_SINKS_JSON_TEXT_H_

#include <string>

#include "absl/strings/string_view.h"

namespace pgbarge::sinks {

// Appends `text` in quotes. A byte that is not part of a UTF-8 character becomes the private-use
// character U+EF00 plus that byte. With `is_bytes`, so does each byte of such a character itself,
// which keeps any two texts apart.
void AppendJsonString(absl::string_view text, bool is_bytes, std::string& out);

inline std::string JsonString(absl::string_view text, bool is_bytes) {
  std::string json;
  AppendJsonString(text, is_bytes, json);
  return json;
}

// Returns `text` as UTF-8, by the same rule.
std::string ToUtf8(absl::string_view text, bool is_bytes);

// Whether the text of a number is one that JSON has no number for.
inline bool IsNotFinite(absl::string_view number) {
  return !number.empty() && (number.back() == 'N' || number.back() == 'y');
}

}  // namespace pgbarge::sinks

#endif  // PGBARGE_LIB_SINKS_JSON_TEXT_H_
