// Writes to standard error, where log lines scroll above a live progress display. Any thread may
// call these functions.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_CONSOLE_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_CONSOLE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "cmd/pgbarge/progress/view.h"

namespace pgbarge::cli {

// Returns the room for a display right now. Unset unless standard error is a terminal that can move
// its cursor, and this process is in its foreground.
std::optional<Area> DisplayArea();

// Replaces the display. An empty list removes it.
void SetDisplay(std::vector<std::string> lines);

// Writes whole lines above the display.
void WriteLog(absl::string_view text);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_CONSOLE_H_
