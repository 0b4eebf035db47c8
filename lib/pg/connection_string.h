// Checks and builds libpq connection strings, and keeps their passwords out of messages.
#ifndef PGBARGE_LIB_PG_CONNECTION_STRING_H_
#define PGBARGE_LIB_PG_CONNECTION_STRING_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace pgbarge::pg {

// InvalidArgument unless `text` is a URI, keyword=value pairs, or a plain database name. libpq
// quotes malformed input in its errors, passwords included; this message quotes none of it.
absl::Status CheckConnectionString(const std::string& text);

// Returns `text` as keyword=value pairs, without passwords and keys. It must have passed
// CheckConnectionString().
std::string WithoutSecrets(const std::string& text);

// Whether any text has the word "password" in it, or a URI with a password.
bool MayHoldPassword(absl::string_view text);

// Appends keyword=value to the connection string `pairs`, with quoting where needed.
void AppendPair(absl::string_view keyword, std::string value, std::string& pairs);

// Moves those of libpq's `parameters` that an environment variable can hold to the result, which is
// for SpawnOptions::environment. It unsets every other variable that libpq reads for an option.
std::vector<std::string> MoveToEnvironment(std::map<std::string, std::string>& parameters);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_CONNECTION_STRING_H_
