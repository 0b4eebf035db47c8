// Parses a command's arguments into gflags, and parses the values of flags. gflags' own parser is
// not used: it would accept every command's flags, and exit with the wrong code.
#ifndef PGBARGE_CMD_CLI_FLAGS_H_
#define PGBARGE_CMD_CLI_FLAGS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cmd/cli/command.h"

namespace pgbarge::cli {

// Sets the flags of `command` from `arguments`. Accepts `--name value` and `--name=value`, with
// dashes or underscores and in any letter case, and `--flagfile FILE`. The last setting of a flag
// wins, except that lists add up. Errors are InvalidArgument, and never quote what might be part of
// a connection string.
absl::Status SetFlags(const Command& command, const std::vector<std::string>& arguments);

// Whether `flag` was set, even if to its default value.
bool WasGiven(const char* flag);

// The items of a comma-separated list, without the spaces around them. A comma inside parentheses
// or double quotes belongs to its item.
std::vector<std::string> SplitList(absl::string_view list);

// The values of a flag that takes a "RULE". An empty one that was given is there too.
std::vector<std::string> SplitRules(const std::string& values);

// The text of a file that a user has saved, of at most 1 MB, without a byte order mark.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// Reads "30s", "2 min", "1h30m" or "7 days".
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

std::string Help(absl::string_view program, const Command& command);

// Returns the value of the word `text`, in any letter case.
template <typename T>
absl::StatusOr<T> ParseChoice(absl::string_view flag, absl::string_view text,
                              const std::vector<std::pair<std::string, T>>& choices) {
  std::vector<std::string> words;
  for (const auto& [word, value] : choices) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(text), word)) return value;
    words.push_back(word);
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s takes %s or %s, and not \"%s\"", flag,
                      absl::StrJoin(words.begin(), words.end() - 1, ", "), words.back(), text));
}

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_CLI_FLAGS_H_
