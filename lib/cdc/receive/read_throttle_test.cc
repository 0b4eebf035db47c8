#include "lib/cdc/receive/read_throttle.h"

#include <algorithm>

#include "gtest/gtest.h"

namespace pgbarge::cdc {
namespace {

constexpr absl::Duration kPerMessage = absl::Microseconds(5);

// Plays a source with a backlog, which stalls once `capacity` messages are unread. Returns the
// share of time for which it did not stall.
double PlayBacklog(Pacer& pacer, int64_t capacity, absl::Duration& pause) {
  absl::Time now = absl::UnixEpoch();
  absl::Duration working;
  for (int round = 0; round < 300; ++round) {
    const int64_t messages = std::clamp<int64_t>(pause / kPerMessage, 1, capacity);
    for (int64_t i = 0; i < messages; ++i) pacer.OnData(now + i * kPerMessage);
    working += messages * kPerMessage;
    now += std::max(pause, kPerMessage);
    pacer.OnData(now);
    pause = pacer.NextPause();
  }
  return absl::FDivDuration(working, now - absl::UnixEpoch());
}

TEST(PacerTest, NeverPausesAtTheHeadOfTheWal) {
  Pacer pacer;
  for (int transaction = 0; transaction < 5000; ++transaction) {
    for (int message = 0; message < 3; ++message) pacer.OnData(absl::UnixEpoch());
    pacer.OnKeepalive();
    ASSERT_EQ(pacer.NextPause(), absl::ZeroDuration());
  }
}

TEST(PacerTest, PausesLongForABacklogAndStopsWhenItEnds) {
  Pacer pacer;
  absl::Duration pause = absl::Milliseconds(10);
  PlayBacklog(pacer, /*capacity=*/20'000, pause);
  EXPECT_EQ(pause, Pacer::kLongestPause);
  EXPECT_EQ(pacer.NextPause(), absl::ZeroDuration());
}

TEST(PacerTest, DoesNotStarveASourceWithASmallBuffer) {
  Pacer pacer;
  for (int i = 0; i < 1000; ++i) pacer.OnData(absl::UnixEpoch());
  absl::Duration pause = pacer.NextPause();
  EXPECT_GT(PlayBacklog(pacer, /*capacity=*/200, pause), 0.6);
}

}  // namespace
}  // namespace pgbarge::cdc
