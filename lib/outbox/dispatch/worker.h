// A worker: the part of a dispatcher process that serves one subscription.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_WORKER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_WORKER_H_

#include <memory>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "lib/outbox/db/connection.h"
#include "lib/outbox/dispatch/lease_loop.h"
#include "lib/outbox/dispatch/scheduler.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::outbox {

// Owns a subscription's handler threads, and runs its lease loop, again after each lost connection.
class Worker {
 public:
  // `recorded_attempts` is shared by all workers of the process.
  Worker(const DispatcherOptions& options, const Endpoint& endpoint,
         const Subscription& subscription, RecordedAttemptQueue& recorded_attempts);

  // Serves the subscription, with the results that Dispatch() lists. Call it once.
  absl::Status Run(const std::stop_token& stop);
  // Makes the worker read the log now. Any thread may call it.
  void Wake() { scheduler_->WakeWorker(); }

 private:
  absl::Status RunAndReconnect(WorkerStore& store, const std::stop_token& stop);
  void AddThreads(int abandoned);
  absl::Status EndThreads();

  const DispatcherOptions& options_;
  const Endpoint& endpoint_;
  RecordedAttemptQueue& recorded_attempts_;
  std::shared_ptr<Scheduler> scheduler_;
  std::stop_source give_up_;
  std::vector<std::thread> threads_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_WORKER_H_
