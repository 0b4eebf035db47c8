#include "proto_decode/lsn.h"

#include "lib/base/testing.h"

namespace pgbarge {
namespace {

TEST(LsnTest, ReadsAndPrintsAsPostgresDoes) {
  EXPECT_EQ(Must(Lsn::Parse(" 16/b374D848\r\n")), Lsn(0x16'B374D848));
  EXPECT_EQ(Must(Lsn::Parse("FFFFFFFF/00000001")).ToString(), "FFFFFFFF/1");
  EXPECT_EQ(Lsn().ToString(), "0/0");
}

TEST(LsnTest, RefusesWhatIsNotAnLsn) {
  for (const char* text : {"", "16", "/1", "1/", "1/2/3", "G/1", "-1/0", "0x1/0", "1/100000000"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Lsn::Parse(text).status())) << text;
  }
}

}  // namespace
}  // namespace pgbarge
