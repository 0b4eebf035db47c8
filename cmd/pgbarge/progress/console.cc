#include "cmd/pgbarge/progress/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "lib/base/mutex.h"

// Between writes the cursor rests on an empty line above the display. Erasing from there down is
// right even after a resize has rewrapped the display's lines, and an echoed ^C does no harm.

namespace pgbarge::cli {
namespace {

constexpr absl::string_view kEraseRestOfLine = "\x1b[K";
constexpr absl::string_view kEraseBelow = "\x1b[J";
// In case the terminal takes a character to be wider than we do.
constexpr absl::string_view kNoWrap = "\x1b[?7l";
constexpr absl::string_view kWrap = "\x1b[?7h";

struct Display {
  Mutex mutex;
  std::vector<std::string> lines ABSL_GUARDED_BY(mutex);
};

Display& TheDisplay() {
  static auto* const display = new Display();
  return *display;
}

std::string Erase() { return absl::StrCat("\r", kEraseBelow); }

// Writes over the last display, as erasing it first would flicker.
std::string Draw(const std::vector<std::string>& lines) {
  std::string text = absl::StrCat(kNoWrap, "\r", kEraseRestOfLine);
  for (const std::string& line : lines) absl::StrAppend(&text, "\r\n", line, kEraseRestOfLine);
  return absl::StrCat(text, kEraseBelow, "\r\x1b[", lines.size(), "A", kWrap);
}

bool IsInBackground() {
  const pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

}  // namespace

std::optional<Area> DisplayArea() {
  const absl::string_view type = absl::NullSafeStringView(std::getenv("TERM"));
  winsize size = {};
  if (type.empty() || type == "dumb" || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 ||
      IsInBackground()) {
    return std::nullopt;
  }
  // A serial line does not know its size.
  if (size.ws_col == 0 || size.ws_row == 0) size = {.ws_row = 24, .ws_col = 80};
  // Erasing the rest of a full line would take its last character. One log line stays in sight.
  return Area{.columns = size.ws_col - 1, .rows = size.ws_row - 2};
}

void SetDisplay(std::vector<std::string> lines) {
  Display& display = TheDisplay();
  const MutexLock lock(display.mutex);
  if (lines == display.lines) return;
  display.lines = std::move(lines);
  if (!IsInBackground()) std::cerr << (display.lines.empty() ? Erase() : Draw(display.lines));
}

void WriteLog(absl::string_view text) {
  Display& display = TheDisplay();
  const MutexLock lock(display.mutex);
  if (display.lines.empty() || IsInBackground()) {
    std::cerr << text;
  } else {
    std::cerr << absl::StrCat(Erase(), text, Draw(display.lines));
  }
}

}  // namespace pgbarge::cli
