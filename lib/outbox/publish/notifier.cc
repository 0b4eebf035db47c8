#include "lib/outbox/publish/notifier.h"

#include <utility>

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/publish/notify_pace.h"

namespace pgbarge::outbox {
namespace {

constexpr absl::Duration kIntervalAfterFailure = absl::Seconds(1);

}  // namespace

Notifier::Notifier(const Endpoint& endpoint)
    : connection_(endpoint, {.silence = absl::Seconds(10), .stop = give_up_.get_token()}),
      thread_([this](const std::stop_token& closing) { Run(closing); }) {}

Notifier::~Notifier() {
  const Timeout timeout(absl::Seconds(1));
  const std::stop_callback give_up(timeout.token(), [this] { give_up_.request_stop(); });
  thread_.request_stop();
  thread_.join();
}

void Notifier::Request() {
  const MutexLock lock(mutex_);
  if (requests_++ == 0) requested_.notify_one();
}

void Notifier::Run(const std::stop_token& closing) {
  bool has_failed = false;
  NotifyPace pace;
  MutexLock lock(mutex_);
  while (requested_.wait(
      lock, closing, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return requests_ > 0; })) {
    const int64_t commits = std::exchange(requests_, 0);
    lock.unlock();
    const absl::Time start = MonotonicNow();
    const absl::Status status = connection_.Run({{"NOTIFY pgbarge_outbox"}}).status();
    LOG_IF(WARNING, !status.ok() && !has_failed)
        << "could not wake the outbox's dispatchers, which will poll: " << FirstLine(status);
    has_failed = !status.ok();
    const absl::Duration pause = has_failed
                                     ? kIntervalAfterFailure
                                     : pace.PauseAfter(start, MonotonicNow() - start, commits);
    if (pause > absl::ZeroDuration()) Sleep(pause, closing).IgnoreError();
    lock.lock();
  }
}

}  // namespace pgbarge::outbox
