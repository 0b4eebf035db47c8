#include "lib/outbox/publish/notify_pace.h"

#include "gtest/gtest.h"

namespace pgbarge::outbox {
namespace {

constexpr absl::Duration kNotifyTime = absl::Microseconds(100);

// The pause that a steady rate of commits leads to.
absl::Duration SteadyPause(NotifyPace& pace, absl::Time& now, int per_second) {
  absl::Duration pause;
  for (int i = 0; i < 500; ++i) {
    const absl::Duration step = std::max(pause + kNotifyTime, absl::Seconds(1) / per_second);
    pause = pace.PauseAfter(now += step, kNotifyTime,
                            std::llround(absl::ToDoubleSeconds(step) * per_second));
  }
  return pause;
}

TEST(NotifyPaceTest, PausesOnlyWhileCommitsAreMany) {
  NotifyPace pace;
  absl::Time now = absl::FromUnixSeconds(1);
  EXPECT_EQ(SteadyPause(pace, now, 500), absl::ZeroDuration());
  EXPECT_EQ(SteadyPause(pace, now, 5000), NotifyPace::kLongestPause);
  EXPECT_EQ(SteadyPause(pace, now, 500), absl::ZeroDuration());
  EXPECT_EQ(pace.PauseAfter(now + absl::Seconds(1), absl::Milliseconds(20), 1),
            NotifyPace::kLongestPause);
}

}  // namespace
}  // namespace pgbarge::outbox
