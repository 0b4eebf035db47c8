#include "lib/base/wait.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <condition_variable>

#include "lib/base/file_descriptor.h"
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
  RETURN_IF_ERROR(CheckStop(stop));
  const bool may_wait = timeout > absl::ZeroDuration() && stop.stop_possible();
  const FileDescriptor wake(may_wait ? eventfd(0, EFD_CLOEXEC) : -1);
  const std::stop_callback at_stop(stop, [&] { eventfd_write(wake.get(), 1); });
  const absl::Time deadline = MonotonicNow() + timeout;
  do {
    const timespec slice =
        absl::ToTimespec(std::clamp(timeout, absl::ZeroDuration(), absl::Seconds(1)));
    std::array<pollfd, 2> requests = {
        {{.fd = fd, .events = static_cast<int16_t>(events)}, {.fd = wake.get(), .events = POLLIN}}};
    if (ppoll(requests.data(), requests.size(), &slice, nullptr) < 0 && errno != EINTR) {
      return SystemError(errno, "could not wait for input");
    }
    if (requests[0].revents != 0) return true;
    RETURN_IF_ERROR(CheckStop(stop));
    timeout = deadline - MonotonicNow();
  } while (timeout > absl::ZeroDuration());
  return false;
}

Timeout::Timeout(absl::Duration time, const std::stop_token& parent)
    : forward_(parent, [this] { source_.request_stop(); }),
      timer_([this, time](const std::stop_token& done) {
        if (Sleep(time, done).ok()) source_.request_stop();
      }) {}

Timeout::Timeout(absl::Duration time, const After& after)
    : forward_({}, [] {}), timer_([this, time, start = after.start](const std::stop_token& done) {
        std::stop_source either;
        const std::stop_callback at_start(start, [&] { either.request_stop(); });
        const std::stop_callback at_end(done, [&] { either.request_stop(); });
        while (Sleep(absl::Hours(1), either.get_token()).ok()) {
        }
        if (Sleep(time, done).ok()) source_.request_stop();
      }) {}

absl::Duration Backoff::Next() { return std::exchange(next_, std::min(next_ * 2, longest_)); }

}  // namespace pgbarge
