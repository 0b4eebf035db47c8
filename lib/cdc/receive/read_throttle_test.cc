#include "lib/cdc/receive/read_throttle.h"

#include <algorithm>

#include "gtest/gtest.h"

namespace pgbarge::cdc {
namespace {

constexpr absl::Duration kPerMessage = absl::Microseconds(5);

// Plays a source with a backlog, which stalls once `capacity` messages are unread. Returns the
// share of time for which it did not stall.
double PlayBacklog(ReadThrottle& throttle, int64_t capacity, absl::Duration& pause) {
  absl::Time now = absl::UnixEpoch();
  absl::Duration working;
  for (int round = 0; round < 300; ++round) {
    const int64_t messages = std::clamp<int64_t>(pause / kPerMessage, 1, capacity);
    for (int64_t i = 0; i < messages; ++i) throttle.OnData(now + i * kPerMessage);
    working += messages * kPerMessage;
    now += std::max(pause, kPerMessage);
    throttle.OnData(now);
    pause = throttle.NextPause();
  }
  return absl::FDivDuration(working, now - absl::UnixEpoch());
}

TEST(ReadThrottleTest, NeverPausesAtTheCurrentWalLsn) {
  ReadThrottle throttle;
  for (int transaction = 0; transaction < 5000; ++transaction) {
    for (int message = 0; message < 3; ++message) throttle.OnData(absl::UnixEpoch());
    throttle.OnKeepalive();
    ASSERT_EQ(throttle.NextPause(), absl::ZeroDuration());
  }
}

TEST(ReadThrottleTest, PausesLongForABacklogAndStopsWhenItEnds) {
  ReadThrottle throttle;
  absl::Duration pause = absl::Milliseconds(10);
  PlayBacklog(throttle, /*capacity=*/20'000, pause);
  EXPECT_EQ(pause, ReadThrottle::kMaxPause);
  EXPECT_EQ(throttle.NextPause(), absl::ZeroDuration());
}

TEST(ReadThrottleTest, DoesNotStarveASourceWithASmallBuffer) {
  ReadThrottle throttle;
  for (int i = 0; i < 1000; ++i) throttle.OnData(absl::UnixEpoch());
  absl::Duration pause = throttle.NextPause();
  EXPECT_GT(PlayBacklog(throttle, /*capacity=*/200, pause), 0.6);
}

}  // namespace
}  // namespace pgbarge::cdc
