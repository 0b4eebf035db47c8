// Standard error, which log lines share with a live display below them. For any thread.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_CONSOLE_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_CONSOLE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "cmd/pgbarge/progress/view.h"

namespace pgbarge::cli {

// The room for a display right now. Unset unless it is a terminal that can move its cursor, and we
// are in its foreground.
std::optional<Area> DisplayArea();

// Replaces the display. No lines remove it.
void SetDisplay(std::vector<std::string> lines);

// Writes whole lines above the display.
void WriteLog(absl::string_view text);

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_CONSOLE_H_
