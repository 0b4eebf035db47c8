#include "cmd/cli/text.h"

#include <algorithm>
#include <clocale>
#include <cwchar>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace pgbarge::cli {
namespace {

struct Glyph {
  absl::string_view bytes;
  int columns = 1;
};

std::vector<Glyph> Glyphs(absl::string_view text) {
  // The process keeps the C locale. Without this one, all but ASCII becomes "?".
  static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  auto* const before = uselocale(utf8);
  std::vector<Glyph> glyphs;
  while (!text.empty()) {
    std::mbstate_t state = {};
    wchar_t character = 0;
    const size_t size = std::mbrtowc(&character, text.data(), text.size(), &state);
    const bool is_valid = size > 0 && size <= text.size();
    const int columns = is_valid ? wcwidth(character) : -1;
    glyphs.push_back(columns < 0 ? Glyph{"?"} : Glyph{text.substr(0, size), columns});
    text.remove_prefix(is_valid ? size : 1);
  }
  uselocale(before);
  return glyphs;
}

// The start and the end of `text`, around "..". The end gets up to `end_columns`.
std::string Shorten(absl::string_view text, int columns, int end_columns) {
  if (Width(text) <= columns) return Printable(text);
  const std::string dots(std::clamp(columns, 0, 2), '.');
  const std::vector<Glyph> glyphs = Glyphs(text);
  int room = columns - 2;
  std::string end;
  for (auto glyph = glyphs.rbegin(); end_columns > 0 && glyph->columns <= end_columns; ++glyph) {
    end.insert(0, std::string(glyph->bytes));
    end_columns -= glyph->columns;
    room -= glyph->columns;
  }
  std::string start;
  for (const Glyph& glyph : glyphs) {
    room -= glyph.columns;
    if (room < 0) break;
    absl::StrAppend(&start, glyph.bytes);
  }
  return absl::StrCat(start, dots, end);
}

}  // namespace

std::string Count(uint64_t count, absl::string_view noun) {
  std::string digits = absl::StrCat(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return absl::StrCat(digits, " ", noun, count == 1 ? "" : "s");
}

std::string Abbreviate(double number) {
  constexpr absl::string_view kPrefixes = "kMGT";
  if (number < 999.5) return absl::StrFormat("%.0f", number);
  size_t prefix = 0;
  for (number /= 1000; number >= 999.5 && prefix + 1 < kPrefixes.size(); number /= 1000) ++prefix;
  return absl::StrFormat("%.*f%c", number < 9.95 ? 1 : 0, number, kPrefixes[prefix]);
}

std::string FormatSpan(absl::Duration span) {
  span = std::max(span, absl::ZeroDuration());
  const int64_t seconds = absl::ToInt64Seconds(span);
  const int64_t minutes = seconds / 60;
  const int64_t hours = minutes / 60;
  if (seconds < 10) return absl::StrFormat("%.1fs", absl::ToDoubleSeconds(span));
  if (minutes == 0) return absl::StrFormat("%ds", seconds);
  if (hours == 0) return absl::StrFormat("%dm%02ds", minutes, seconds % 60);
  if (hours < 24) return absl::StrFormat("%dh%02dm", hours, minutes % 60);
  return absl::StrFormat("%dd%02dh", hours / 24, hours % 24);
}

std::string Percent(double fraction) {
  return absl::StrCat(static_cast<int>(100 * std::clamp(fraction, 0.0, 1.0)), "%");
}

std::string Printable(absl::string_view text) {
  std::string printable;
  for (const Glyph& glyph : Glyphs(text)) absl::StrAppend(&printable, glyph.bytes);
  return printable;
}

int Width(absl::string_view text) {
  int columns = 0;
  for (const Glyph& glyph : Glyphs(text)) columns += glyph.columns;
  return columns;
}

std::string Clip(absl::string_view text, int columns) { return Shorten(text, columns, 0); }

std::string FitName(absl::string_view name, int columns) {
  std::string fitted = Shorten(name, columns, (columns - 2) / 2);
  fitted.append(std::max(columns - Width(fitted), 0), ' ');
  return fitted;
}

}  // namespace pgbarge::cli
