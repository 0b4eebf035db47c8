#include "cmd/pgbarge/progress/view.h"

#include "absl/strings/str_cat.h"
#include "cmd/cli/text.h"
#include "gmock/gmock.h"
#include "lib/base/byte_size.h"

namespace pgbarge::cli {
namespace {

using replicator::Phase;
using replicator::Progress;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr Area kScreen = {.columns = 79, .rows = 22};

absl::Time At(int seconds) { return absl::FromUnixSeconds(seconds); }

Progress Copying(uint64_t percent) {
  const double fraction = static_cast<double>(percent) / 100;
  return {.phase = Phase::kCopying,
          .connected = true,
          .copying = {{.name = "public.orders", .bytes = percent * kMiB, .fraction = fraction}},
          .tables = 500,
          .tables_copied = 37,
          .copy_fraction = fraction / 2,
          .copied_rows = percent * 10000,
          .copied_bytes = 2 * percent * kMiB};
}

Progress Applying(uint64_t lag_bytes, uint64_t changes) {
  return {.phase = Phase::kReplicating,
          .connected = true,
          .position = Lsn(0x1000),
          .lag_bytes = lag_bytes,
          .lag = absl::Seconds(3),
          .transactions = changes / 10,
          .changes = changes};
}

// The pace at `after`, five seconds from `before`.
Pace PaceOf(const Progress& before, const Progress& after) {
  PaceMeter meter;
  meter.Add(At(0), before);
  return meter.Add(At(5), after);
}

TEST(ProgressViewTest, ACopyHasABarARateAndATimeLeft) {
  const Pace pace = PaceOf(Copying(25), Copying(50));
  EXPECT_THAT(
      RenderDisplay(Copying(50), pace, kScreen),
      ElementsAre(
          "copying: 37 of 500 tables done, 500k rows, 100 MB",
          "all tables                    [####..............]  25%    10 MB/s     30s left",
          "public.orders                 [#########.........]  50%     5 MB/s     10s left"));
  EXPECT_EQ(RenderLogLine(Copying(50), pace, 0),
            "copying: 37 of 500 tables done, 500k rows, 100 MB, 25%, 10 MB/s, 30s left");
}

TEST(ProgressViewTest, FitsAnyTerminalWhateverTheNames) {
  Progress progress = Copying(50);
  for (int i = 0; i < 21; ++i) {
    for (const std::string& name :
         {std::string(127, 'x'), std::string("注文の明細.注文の明細と請求書"),
          std::string("a\x1b[2J\n\xFF")}) {
      progress.copying.push_back({.name = absl::StrCat(name, i), .fraction = i / 16.0});
    }
  }
  Progress before = progress;
  for (replicator::TableProgress& table : before.copying) table.fraction /= 2;
  const Pace pace = PaceOf(before, progress);
  for (int size = 0; size < 140; ++size) {
    const Area area = {.columns = size, .rows = size % 70};
    const std::vector<std::string> lines = RenderDisplay(progress, pace, area);
    EXPECT_EQ(lines.size(), std::min(area.rows, 66));
    for (const std::string& line : lines) {
      EXPECT_LE(Width(line), area.columns) << line;
      EXPECT_EQ(line, Printable(line));
    }
  }
  EXPECT_EQ(RenderDisplay(progress, pace, kScreen).back(), "and 45 more under way");
}

TEST(ProgressViewTest, ATableThatHasJustBegunHasNoLineYet) {
  Progress progress = Copying(50);
  progress.copying.push_back({.name = "public.small"});
  EXPECT_THAT(RenderDisplay(progress, PaceOf(Copying(25), progress), kScreen),
              ElementsAre(HasSubstr("copying"), HasSubstr("all tables"), HasSubstr("orders")));
}

TEST(ProgressViewTest, IndexingCountsSteps) {
  EXPECT_THAT(
      RenderDisplay({.phase = Phase::kIndexing, .connected = true, .steps = 8, .steps_done = 2}, {},
                    kScreen),
      ElementsAre(HasSubstr("2 of 8 steps"), HasSubstr("25%")));
}

TEST(ProgressViewTest, SaysWhenItWillHaveCaughtUp) {
  const Progress now = Applying(80 * kMiB, 50000);
  EXPECT_THAT(RenderDisplay(now, PaceOf(Applying(100 * kMiB, 0), now), kScreen),
              ElementsAre("applying: lag 80 MB (3.0s), 10k rows/s, 20s to catch up",
                          "at 0/1000: 50k rows in 5.0k transactions"));
  EXPECT_THAT(RenderLogLine(now, PaceOf(Applying(70 * kMiB, 0), now), 0), HasSubstr("not gaining"));
}

TEST(ProgressViewTest, TheLogIsQuietOnlyWhenIdleAndCaughtUp) {
  EXPECT_EQ(RenderLogLine(Applying(56, 10), {}, 10), "");
  EXPECT_NE(RenderLogLine(Applying(56, 11), {}, 10), "");
  EXPECT_NE(RenderLogLine(Applying(5 * kMiB, 10), {}, 10), "");
}

TEST(PaceTest, TheCopyEndsNoSoonerThanItsSlowestTable) {
  Progress progress = Copying(50);
  progress.copy_fraction = 0.9;
  EXPECT_EQ(PaceOf(Copying(25), progress).copy.time_left, absl::Seconds(10));
}

TEST(PaceTest, ForgetsWhatNoLongerHolds) {
  EXPECT_EQ(PaceOf(Copying(50), Copying(10)).copy.per_second, std::nullopt);
  EXPECT_EQ(PaceOf(Copying(0), Copying(10)).copy.per_second, std::nullopt);
  EXPECT_EQ(PaceOf(Copying(50), Applying(0, 100)).apply.per_second, std::nullopt);

  PaceMeter meter;
  meter.Add(At(0), Copying(1));
  for (int second = 1; second < 20; ++second) meter.Add(At(second), Copying(50));
  const Speed stalled = meter.Add(At(20), Copying(50)).tables[0];
  EXPECT_EQ(stalled.per_second, 0);
  EXPECT_EQ(stalled.time_left, std::nullopt);
}

}  // namespace
}  // namespace pgbarge::cli
