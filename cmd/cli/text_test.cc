#include "cmd/cli/text.h"

#include "gtest/gtest.h"

namespace pgbarge::cli {
namespace {

TEST(TextTest, WritesFigures) {
  EXPECT_EQ(Count(1, "row"), "1 row");
  EXPECT_EQ(Count(999, "row"), "999 rows");
  EXPECT_EQ(Count(1234567, "row"), "1,234,567 rows");
  EXPECT_EQ(Abbreviate(999.4), "999");
  EXPECT_EQ(Abbreviate(999.6), "1.0k");
  EXPECT_EQ(Abbreviate(45600), "46k");
  EXPECT_EQ(Abbreviate(999999), "1.0M");
  EXPECT_EQ(Percent(0.9999), "99%");
  EXPECT_EQ(Percent(1.5), "100%");
}

TEST(TextTest, WritesSpans) {
  EXPECT_EQ(FormatSpan(absl::Seconds(-1)), "0.0s");
  EXPECT_EQ(FormatSpan(absl::Milliseconds(420)), "0.4s");
  EXPECT_EQ(FormatSpan(absl::Seconds(59)), "59s");
  EXPECT_EQ(FormatSpan(absl::Seconds(185)), "3m05s");
  EXPECT_EQ(FormatSpan(absl::Minutes(130)), "2h10m");
  EXPECT_EQ(FormatSpan(absl::Hours(76)), "3d04h");
}

TEST(TextTest, NothingInANameControlsTheTerminal) {
  EXPECT_EQ(Printable("a\x1b[2Jb\n\t\x7f"), "a?[2Jb???");
  EXPECT_EQ(Printable("\xC2\x9B|\xFF|\xE6\x97"), "?|?|??");
  EXPECT_EQ(Printable(absl::string_view("a\0b", 3)), "a?b");
  EXPECT_EQ(Printable("größe 注文"), "größe 注文");
}

TEST(TextTest, FitsByColumnsAndNotByBytes) {
  EXPECT_EQ(Width("注文e\u0301"), 5);
  EXPECT_EQ(Clip("注文の明細", 7), "注文..");
  EXPECT_EQ(FitName("public.events_2026_07", 16), "public...2026_07");
  for (int columns = 0; columns < 20; ++columns) {
    EXPECT_EQ(Width(FitName("public.注文の明細", columns)), columns);
    EXPECT_LE(Width(Clip("public.注文の明細", columns)), columns);
  }
}

}  // namespace
}  // namespace pgbarge::cli
