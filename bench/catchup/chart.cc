#include "bench/catchup/chart.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "cmd/cli/text.h"
#include "lib/base/byte_size.h"

namespace pgbarge::bench {
namespace {

constexpr int kWidth = 860;
constexpr int kMargin = 16;
constexpr int kLine = 19;
constexpr int kBarHeight = 14;

struct Panel {
  int left;
  int longest_bar;  // Leaves room for its text.
};
constexpr Panel kTime = {.left = 230, .longest_bar = 270};
constexpr Panel kWal = {.left = 630, .longest_bar = 150};

const char* Colour(Runner runner) {
  constexpr std::array kColours = {"#c4c9cf", "#7d8590", "#9ecae8", "#0b6bbf",
                                   "#ecd9b0", "#ecd9b0", "#ecd9b0", "#ecd9b0"};
  return kColours[static_cast<size_t>(runner.kind)];
}

class Drawing {
 public:
  void NextLine(int more = 0) { y_ += kLine + more; }

  void Text(double x, absl::string_view text, absl::string_view attributes = "") {
    absl::StrAppendFormat(
        &shapes_, "<text x='%.0f' y='%d' %s>%s</text>\n", x, y_, attributes,
        absl::StrReplaceAll(cli::Printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}));
  }

  // The three are shares of the longest bar. A line runs from `least` to `most`.
  void Bar(Panel panel, Runner runner, std::array<double, 3> shares, absl::string_view text) {
    const auto x = [&](double share) { return panel.left + share * panel.longest_bar; };
    const auto [least, median, most] = shares;
    absl::StrAppendFormat(&shapes_, "<rect x='%d' y='%d' width='%.1f' height='%d' fill='%s'/>\n",
                          panel.left, y_ - kBarHeight + 3, std::max(x(median) - panel.left, 1.0),
                          kBarHeight, Colour(runner));
    absl::StrAppendFormat(&shapes_, "<path d='M%.1f %dH%.1f' stroke='#1f2328'/>\n", x(least),
                          y_ - kBarHeight / 2 + 3, x(most));
    Text(x(most) + 6, text);
  }

  std::string Svg() const {
    return absl::StrFormat(
        "<svg xmlns='http://www.w3.org/2000/svg' width='%1$d' height='%2$d' viewBox='0 0 %1$d "
        "%2$d' "
        "font-family='sans-serif' font-size='12' fill='#1f2328'>\n"
        "<rect width='100%%' height='100%%' fill='white'/>\n%3$s</svg>\n",
        kWidth, y_ + kMargin, shapes_);
  }

 private:
  std::string shapes_;
  int y_ = kMargin / 2;
};

void DrawComparison(const Comparison& comparison, Drawing& drawing) {
  double most_seconds = 0;
  uint64_t most_wal = 1;
  for (const RunnerResults& entry : comparison.entries) {
    most_seconds = std::max(most_seconds, entry.Seconds(1));
    most_wal = std::max(most_wal, entry.TypicalRun().target_wal.bytes);
  }
  drawing.NextLine(10);
  drawing.Text(kMargin, comparison.title, "font-weight='bold'");
  for (const RunnerResults& entry : comparison.entries) {
    drawing.NextLine();
    drawing.Text(kTime.left - 8, entry.runner.Label(), "text-anchor='end'");
    drawing.Bar(
        kTime, entry.runner,
        {entry.Seconds(0) / most_seconds, entry.Seconds() / most_seconds,
         entry.Seconds(1) / most_seconds},
        &entry == &comparison.Baseline()
            ? absl::StrFormat("%.2f s", entry.Seconds())
            : absl::StrFormat("%.2f s (%.1f×)", entry.Seconds(), comparison.SpeedUp(entry)));
    if (!entry.runner.has_target()) continue;
    const uint64_t wal = entry.TypicalRun().target_wal.bytes;
    const double share = static_cast<double>(wal) / static_cast<double>(most_wal);
    drawing.Bar(kWal, entry.runner, {share, share, share}, FormatByteSize(wal));
  }
}

}  // namespace

std::string ComparisonChart(absl::string_view caption, const std::vector<Comparison>& comparisons) {
  Drawing drawing;
  drawing.NextLine();
  drawing.Text(kTime.left, "Time to catch up (speed-up)", "font-size='14' font-weight='bold'");
  drawing.Text(kWal.left, "WAL on the target", "font-size='14' font-weight='bold'");
  for (const Comparison& comparison : comparisons) DrawComparison(comparison, drawing);
  drawing.NextLine(10);
  drawing.Text(kMargin,
               "Shorter is better. Each workload has its own scale. A line spans the runs.",
               "fill='#59636e'");
  drawing.NextLine();
  drawing.Text(kMargin, caption, "fill='#59636e'");
  return drawing.Svg();
}

}  // namespace pgbarge::bench
