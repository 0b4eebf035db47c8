// Formats counts, times and names for display on a terminal.
#ifndef PGBARGE_CMD_CLI_TEXT_H_
#define PGBARGE_CMD_CLI_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace pgbarge::cli {

// "1 table", "1,500 tables".
std::string Count(uint64_t count, absl::string_view noun);
// "950", "9.5k", "950k", "1.2M".
std::string Abbreviate(double number);
// "0.4s", "12s", "3m05s", "2h10m", "3d04h".
std::string FormatSpan(absl::Duration span);
// Formats a fraction as a percentage. Rounds down, so that "100%" means done.
std::string Percent(double fraction);

// Returns `text` with a "?" for each control character, and for each byte that is not UTF-8.
std::string Printable(absl::string_view text);
// How many columns of a terminal Printable(text) takes.
int Width(absl::string_view text);
// Printable(text) in at most `columns`. If it is longer, ".." stands for its end.
std::string Clip(absl::string_view text, int columns);
// Printable(name) in exactly `columns`. If it is longer, ".." stands for its middle, as the names
// of partitions differ only at the end.
std::string FitName(absl::string_view name, int columns);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_CLI_TEXT_H_
