// How long a publisher waits between two notifications. It does no I/O.
#ifndef PGBARGE_LIB_OUTBOX_PUBLISH_NOTIFY_PACE_H_
#define PGBARGE_LIB_OUTBOX_PUBLISH_NOTIFY_PACE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "absl/time/time.h"

namespace pgbarge::outbox {

// Each NOTIFY takes a lock of the whole server and wakes every listener, which slows publishers
// only when they are many or fast. So there is no pause until this publisher commits more than
// about 1,200 times a second, or its NOTIFY is slowed by others.
class NotifyPace {
 public:
  static constexpr absl::Duration kLongestPause = absl::Milliseconds(10);

  // Returns the pause after a NOTIFY that began at `now`, took `time`, and served `commits`.
  absl::Duration PauseAfter(absl::Time now, absl::Duration time, int64_t commits) {
    // The count of commits fades over 10 ms. Those of a pause are spread over it.
    const double age = std::max(absl::FDivDuration(now - last_, kLongestPause), 1e-6);
    recent_ = recent_ * std::exp(-age) - static_cast<double>(commits) * std::expm1(-age) / age;
    last_ = now;
    fastest_ = std::min(fastest_, time);
    const absl::Duration waited = time - 2 * fastest_ - absl::Microseconds(500);
    return std::clamp(std::max(absl::Milliseconds(recent_ - 12), 2 * waited), absl::ZeroDuration(),
                      kLongestPause);
  }

 private:
  absl::Time last_;
  double recent_ = 0;
  absl::Duration fastest_ = absl::Hours(1);
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_PUBLISH_NOTIFY_PACE_H_
