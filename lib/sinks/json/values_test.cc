#include "absl/strings/escaping.h"
#include "lib/base/testing.h"
#include "lib/sinks/json/debezium_values.h"
#include "lib/sinks/json/text.h"
#include "lib/sinks/json/wal2json_options.h"

namespace pgbarge::sinks {
namespace {

TEST(JsonStringTest, KeepsAnyTwoByteStringsApart) {
  EXPECT_EQ(JsonString("M\xfcller", true), "\"M\uEFFCller\"");
  EXPECT_EQ(JsonString("\uEFFC \u00e9\n", false), "\"\uEFFC \u00e9\\n\"");
  std::mt19937_64 random = SeededRandom();
  std::map<std::string, std::string> seen;
  for (int i = 0; i < 20'000; ++i) {
    std::string bytes(random() % 5, ' ');
    for (char& byte : bytes) byte = "\xee\xbf\xbc\xbe\xfc\xc3\""[random() % 7];
    EXPECT_EQ(seen.emplace(JsonString(bytes, true), bytes).first->second, bytes);
  }
}

TEST(DebeziumValuesTest, DecimalsAreAsJavasBigInteger) {
  for (const auto& [digits, hex] :
       std::map<std::string, std::string>{{"0", "00"},
                                          {"-000", "00"},
                                          {"127", "7f"},
                                          {"128", "0080"},
                                          {"-128", "80"},
                                          {"-129", "ff7f"},
                                          {"-1", "ff"},
                                          {"9223372036854775808", "008000000000000000"},
                                          {"-9223372036854775809", "ff7fffffffffffffff"},
                                          {"-18446744073709551616", "ff0000000000000000"}}) {
    EXPECT_EQ(absl::BytesToHexString(TwosComplement(digits)), hex) << digits;
  }
}

TEST(DebeziumValuesTest, OtherTextForms) {
  EXPECT_EQ(absl::BytesToHexString(PackBits("1000000011")), "0302");
  EXPECT_EQ(IntervalJson("1 year 2 mons 3 days 04:05:06.78", false), "37091106780000");
  EXPECT_EQ(IntervalJson("1 year 2 mons 3 days 04:05:06.78", true), R"("P1Y2M3DT4H5M6.78S")");
  EXPECT_EQ(IntervalJson("-1 days +00:00:01", false), "-86399000000");
  EXPECT_EQ(IntervalJson("00:00:10", true), R"("P0Y0M0DT0H0M10S")");
  EXPECT_EQ(TimeInUtc("01:02:03.5+05:30"), "19:32:03.5Z");
  EXPECT_EQ(HstoreJson(R"("a\"N"=>"1,>", "b"=>NULL)", false), R"({"a\"N":"1,>","b":null})");
}

TEST(Wal2JsonOptionsTest, TablesAreMatchedAsByThePlugin) {
  const auto options = Must(
      Wal2JsonOptions::Parse({R"(add-tables=public.*, *.a\.b\,c,s.\*)", "filter-tables=*.secret"}));
  EXPECT_TRUE(options.Shows("public", "t"));
  EXPECT_TRUE(options.Shows("other", "a.b,c"));
  EXPECT_TRUE(options.Shows("s", "*"));
  EXPECT_FALSE(options.Shows("s", "t"));
  EXPECT_FALSE(options.Shows("public", "secret"));
  for (const char* wrong : {"add-tables=t", "add-tables=", "actions=upsert", "format-version=3",
                            "include-pk=2", "pretty-print=1"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Wal2JsonOptions::Parse({wrong}).status())) << wrong;
  }
}

}  // namespace
}  // namespace pgbarge::sinks
