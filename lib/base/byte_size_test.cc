#include "lib/base/byte_size.h"

#include "gtest/gtest.h"

namespace pgbarge {
namespace {

TEST(ByteSizeTest, ReadsSizesAsPeopleTypeThem) {
  for (const char* text : {"64MB", "64MiB", "64m", "64mb", " 64 Mb\r", "65536kB", "67108864"}) {
    EXPECT_EQ(ParseByteSize(text).value_or(0), 64 * kMiB) << text;
  }
  EXPECT_EQ(ParseByteSize("1.5GB").value_or(0), 1536 * kMiB);
  EXPECT_EQ(ParseByteSize("2T").value_or(0), 2 * kMiB * kMiB);
  EXPECT_EQ(ParseByteSize("12 B").value_or(0), 12U);
}

TEST(ByteSizeTest, RefusesWhatIsNotASize) {
  for (const char* text : {"", "lots", "MB", "-1MB", "1,5GB", "1e3", "nan", "inf", "1.2.3MB",
                           "64ib", "64MBs", "6 4MB", "0x10", "99999999999TB"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ParseByteSize(text).status())) << text;
  }
}

TEST(ByteSizeTest, FormatsWithTheLargestUnit) {
  EXPECT_EQ(FormatByteSize(0), "0 B");
  EXPECT_EQ(FormatByteSize(1536), "1.5 kB");
  EXPECT_EQ(FormatByteSize(256 * kMiB + 1), "256 MB");
}

}  // namespace
}  // namespace pgbarge
