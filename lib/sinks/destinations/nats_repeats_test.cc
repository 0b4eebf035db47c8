#include "lib/sinks/destinations/nats_repeats.h"

#include "gtest/gtest.h"

namespace pgbarge::sinks {
namespace {

class NatsRepeatsTest : public ::testing::Test {
 protected:
  bool Stored(uint64_t sequence) { return repeats_.Accept("a", false, sequence, false); }
  bool Dropped(uint64_t sequence) { return repeats_.Accept("a", false, sequence, true); }

  NatsRepeats repeats_;
};

TEST_F(NatsRepeatsTest, RepeatsInTheirOrderStayDropped) {
  EXPECT_TRUE(Stored(4));
  EXPECT_TRUE(Dropped(5));
  EXPECT_TRUE(Dropped(5));
  EXPECT_TRUE(Dropped(6));
}

TEST_F(NatsRepeatsTest, ARepeatFollowsOneThatWasStoredAgain) {
  EXPECT_TRUE(Stored(100));
  EXPECT_FALSE(Dropped(2));
  EXPECT_FALSE(Dropped(2));
  EXPECT_TRUE(Stored(101));
}

TEST_F(NatsRepeatsTest, ThatHoldsIfTheFirstAnswerWasLost) {
  EXPECT_TRUE(Dropped(100));
  EXPECT_FALSE(Dropped(2));
}

TEST_F(NatsRepeatsTest, ABarrierIsInOrderWithEveryKey) {
  EXPECT_TRUE(Stored(100));
  EXPECT_FALSE(repeats_.Accept("", /*is_barrier=*/true, 2, /*is_dropped=*/true));
  EXPECT_TRUE(repeats_.Accept("", /*is_barrier=*/true, 101, /*is_dropped=*/false));
  EXPECT_FALSE(repeats_.Accept("b", /*is_barrier=*/false, 3, /*is_dropped=*/true));
}

}  // namespace
}  // namespace pgbarge::sinks
