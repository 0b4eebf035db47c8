#include "lib/outbox/dispatch/outage.h"

#include "gtest/gtest.h"

namespace pgbarge::outbox {
namespace {

class OutageRuleTest : public ::testing::Test {
 protected:
  const Subscription subscription_ = {};
  Outage outage_{subscription_};
  const absl::Time start_ = absl::FromUnixSeconds(1);
};

TEST_F(OutageRuleTest, TheSecondEventShowsIt) {
  for (int i = 0; i < 10; ++i) outage_.OnFailure(1, start_);
  outage_.OnDeath(1);
  EXPECT_FALSE(outage_.is_on());
  outage_.OnFailure(2, start_);
  EXPECT_TRUE(outage_.is_on());
  outage_.OnSuccess(1);
  EXPECT_FALSE(outage_.is_on());
}

TEST_F(OutageRuleTest, EventsThatFailAroundASuccessAreBad) {
  for (int id = 1; id <= 3; ++id) outage_.OnFailure(id, start_);
  outage_.OnSuccess(4);
  for (int id = 1; id <= 3; ++id) outage_.OnFailure(id, start_);
  EXPECT_FALSE(outage_.is_on());
}

TEST_F(OutageRuleTest, ManyFailuresPauseAllForAGrowingTime) {
  for (int id = 1; id <= 16; ++id) outage_.OnFailure(id, start_);
  EXPECT_TRUE(outage_.is_paused());
  EXPECT_FALSE(outage_.MayProbe(start_ + absl::Milliseconds(999)));
  EXPECT_TRUE(outage_.MayProbe(start_ + absl::Seconds(1)));
  outage_.OnFailure(17, start_ + absl::Seconds(4));
  EXPECT_EQ(outage_.Delay(), absl::Seconds(4));
  outage_.OnFailure(18, start_ + absl::Hours(1));
  EXPECT_EQ(outage_.Delay(), absl::Seconds(10));
}

}  // namespace
}  // namespace pgbarge::outbox
