#include "bench/harness/flags.h"

#include "lib/base/testing.h"

namespace pgbarge::bench {
namespace {

TEST(ParseCountTest, TakesCountsAsPeopleWriteThem) {
  for (const char* text : {"1500000", " 1,500,000 ", "1_500_000", "1500k", "1.5M", "1.5 m"}) {
    EXPECT_EQ(ParseCount(text).value_or(0), 1'500'000) << text;
  }
  for (const char* text : {"", "-1", "1,5M", "1.500", "1e6", "M", "10 rows", "99999999999999M"}) {
    EXPECT_THAT(ParseCount(text).status(),
                StatusIs(absl::StatusCode::kInvalidArgument, "not a count"))
        << text;
  }
}

}  // namespace
}  // namespace pgbarge::bench
