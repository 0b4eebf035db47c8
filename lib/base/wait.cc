#include "lib/base/wait.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>

#include "lib/base/mutex.h"
#include "lib/base/status.h"

namespace pgbarge {

absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

absl::Status CheckStop(const std::stop_token& stop) {
  return stop.stop_requested() ? absl::CancelledError("stopped on request") : absl::OkStatus();
}

absl::Status Sleep(absl::Duration duration, const std::stop_token& stop) {
  Mutex mutex;
  MutexLock lock(mutex);
  // The longest wait is short of where the clock's nanoseconds overflow.
  std::condition_variable_any().wait_for(
      lock, stop, absl::ToChronoNanoseconds(std::min(duration, absl::Hours(1'000'000))),
      [] { return false; });
  return CheckStop(stop);
}

absl::StatusOr<bool> WaitForEvents(int fd, int events, absl::Duration timeout,
                                   const std::stop_token& stop) {
  constexpr absl::Duration kStopCheckInterval = absl::Milliseconds(50);
  const absl::Time deadline = MonotonicNow() + timeout;
  do {
    RETURN_IF_ERROR(CheckStop(stop));
    const timespec slice =
        absl::ToTimespec(std::clamp(timeout, absl::ZeroDuration(), kStopCheckInterval));
    pollfd request = {.fd = fd, .events = static_cast<int16_t>(events)};
    const int ready = ppoll(&request, 1, &slice, nullptr);
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) return SystemError(errno, "could not wait for input");
    timeout = deadline - MonotonicNow();
  } while (timeout > absl::ZeroDuration());
  return false;
}

Timeout::Timeout(absl::Duration time, const std::stop_token& parent)
    : forward_(parent, [this] { source_.request_stop(); }),
      timer_([this, time](const std::stop_token& done) {
        if (Sleep(time, done).ok()) source_.request_stop();
      }) {}

absl::Duration Backoff::Next() { return std::exchange(next_, std::min(next_ * 2, longest_)); }

}  // namespace pgbarge
