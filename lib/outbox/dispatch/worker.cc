#include "lib/outbox/dispatch/worker.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/dispatch/handler_thread.h"
#include "lib/pg/error.h"

namespace pgbarge::outbox {
namespace {

// Threads that stand in for those in a handler that has timed out.
constexpr int kMaxSpareThreads = 64;
// After the handlers' time at shutdown: for them to notice their token, and for the last
// checkpoint.
constexpr absl::Duration kClosingTime = absl::Seconds(4);

bool IsTransient(const absl::Status& status) {
  // A standby, during a failover; a server out of memory; any complaint of PgBouncer's.
  const std::string state = pg::SqlState(status);
  return absl::IsUnavailable(status) || state == "25006" || state == "53200" || state == "08P01";
}

}  // namespace

Worker::Worker(const DispatcherOptions& options, const Endpoint& endpoint,
               const Subscription& subscription, RecordedAttemptQueue& recorded_attempts)
    : options_(options),
      endpoint_(endpoint),
      recorded_attempts_(recorded_attempts),
      scheduler_(std::make_shared<Scheduler>(subscription)) {}

absl::Status Worker::Run(const std::stop_token& stop) {
  std::jthread timer;
  const std::stop_callback on_stop(stop, [&] {
    scheduler_->Close();
    // A stop must not wait for ever for a server that has gone silent.
    timer = std::jthread([this](const std::stop_token& done) {
      if (Sleep(options_.shutdown_timeout + kClosingTime, done).ok()) give_up_.request_stop();
    });
  });

  const Subscription& subscription = scheduler_->subscription();
  WorkerStore store(endpoint_, subscription, options_.lease, give_up_.get_token());
  absl::Status status = RunAndReconnect(store, stop);
  scheduler_->Close();
  give_up_.request_stop();
  status.Update(EndThreads());
  return Annotate(status, absl::StrFormat("subscription \"%s\"", subscription.name));
}

absl::Status Worker::RunAndReconnect(WorkerStore& store, const std::stop_token& stop) {
  Backoff backoff(absl::Milliseconds(100), absl::Seconds(2));
  do {
    absl::Status status = store.Register();
    if (status.ok()) {
      backoff.Reset();
      status = RunLeaseLoop(
          options_, store, *scheduler_, recorded_attempts_,
          [this](int abandoned) { AddThreads(abandoned); }, stop);
    }
    if (absl::IsCancelled(status)) break;
    if (!IsTransient(status) || store.worker().empty()) return status;
    LOG(WARNING) << "subscription \"" << scheduler_->subscription().name
                 << "\" starts again from its last checkpoint: " << FirstLine(status);
  } while (Sleep(backoff.Next(), stop).ok());
  return absl::OkStatus();
}

void Worker::AddThreads(int abandoned) {
  const int wanted = scheduler_->subscription().concurrency + std::min(abandoned, kMaxSpareThreads);
  while (std::ssize(threads_) < wanted) {
    threads_.emplace_back(&RunHandlerThread, scheduler_, endpoint_, options_.lease,
                          give_up_.get_token());
  }
}

absl::Status Worker::EndThreads() {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(1);
  const auto stuck = [this] { return scheduler_->Supervise().abandoned; };
  while (stuck() > 0 && MonotonicNow() < deadline) {
    scheduler_->Await(deadline, [](const KeyQueues& /*unused*/) { return false; });
  }
  const int count = stuck();
  for (std::thread& thread : threads_) count > 0 ? thread.detach() : thread.join();
  if (count == 0) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrFormat(
      "%d handler(s) did not return when asked to stop; their events will come again", count));
}

}  // namespace pgbarge::outbox
