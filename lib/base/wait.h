// Waits that a stop request interrupts.
#ifndef PGBARGE_LIB_BASE_WAIT_H_
#define PGBARGE_LIB_BASE_WAIT_H_

#include <functional>
#include <stop_token>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge {

// Reads a clock that never steps. Only differences between its readings mean anything.
absl::Time MonotonicNow();

// Cancelled once a stop is requested.
absl::Status CheckStop(const std::stop_token& stop);

// Cancelled if a stop is requested before `duration` is over.
absl::Status Sleep(absl::Duration duration, const std::stop_token& stop);

// Waits for poll(2) `events` on `fd`; false after `timeout`. Cancelled at a stop request.
absl::StatusOr<bool> WaitForEvents(int fd, int events, absl::Duration timeout,
                                   const std::stop_token& stop);

// A token that is stopped after `time`, or along with `parent`.
class Timeout {
 public:
  struct After {
    std::stop_token start;
  };

  explicit Timeout(absl::Duration time, const std::stop_token& parent = {});
  // Makes a token that is stopped `time` after `after.start` is.
  Timeout(absl::Duration time, const After& after);

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::stop_callback<std::function<void()>> forward_;
  std::jthread timer_;
};

// Delays between retries, doubling from `first` to `longest`.
class Backoff {
 public:
  Backoff(absl::Duration first, absl::Duration longest)
      : first_(first), longest_(longest), next_(first) {}

  absl::Duration Next();
  void Reset() { next_ = first_; }

 private:
  absl::Duration first_;
  absl::Duration longest_;
  absl::Duration next_;
};

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_WAIT_H_
