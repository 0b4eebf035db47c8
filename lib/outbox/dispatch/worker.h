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

// One process's part in one subscription: its handler threads, and one shift after another.
class Worker {
 public:
  // `trials` is shared by the process's workers.
  Worker(const DispatcherOptions& options, const Endpoint& endpoint,
         const Subscription& subscription, TrialQueue& trials);

  // As Dispatch(). Call it once.
  absl::Status Run(const std::stop_token& stop);
  // Makes it read the log. For any thread.
  void Wake() { scheduler_->Nudge(); }

 private:
  absl::Status WorkShifts(Store& store, const std::stop_token& stop);
  void AddThreads(int abandoned);
  absl::Status EndThreads();

  const DispatcherOptions& options_;
  const Endpoint& endpoint_;
  TrialQueue& trials_;
  std::shared_ptr<Scheduler> scheduler_;
  std::stop_source give_up_;
  std::vector<std::thread> threads_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_WORKER_H_
