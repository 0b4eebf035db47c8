#include "lib/outbox/publish/notifier.h"

#include <utility>

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"

namespace pgbarge::outbox {
namespace {

constexpr absl::Duration kInterval = absl::Milliseconds(10);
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
  if (!std::exchange(is_requested_, true)) requested_.notify_one();
}

void Notifier::Run(const std::stop_token& closing) {
  bool has_failed = false;
  MutexLock lock(mutex_);
  while (requested_.wait(
      lock, closing, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return is_requested_; })) {
    is_requested_ = false;
    lock.unlock();
    const absl::Status status = connection_.Run({{"NOTIFY pgbarge_outbox"}}).status();
    LOG_IF(WARNING, !status.ok() && !has_failed)
        << "could not wake the outbox's dispatchers, which will poll: " << FirstLine(status);
    has_failed = !status.ok();
    Sleep(has_failed ? kIntervalAfterFailure : kInterval, closing).IgnoreError();
    lock.lock();
  }
}

}  // namespace pgbarge::outbox
