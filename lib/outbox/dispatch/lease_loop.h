// A worker's main loop, which lasts as long as its lease, a row in pgbarge_outbox.worker. It renews
// the lease, claims its share of the 32 lanes that the keys are divided into, fetches their events
// for the scheduler, and saves the results in checkpoints.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_LEASE_LOOP_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_LEASE_LOOP_H_

#include <functional>
#include <stop_token>

#include "absl/status/status.h"
#include "lib/outbox/dispatch/poison_events.h"
#include "lib/outbox/dispatch/scheduler.h"
#include "lib/outbox/dispatcher.h"
#include "lib/outbox/log/worker_store.h"

namespace pgbarge::outbox {

struct LeaseContext {
  const DispatcherOptions& options;
  WorkerStore& store;  // Has just registered.
  Scheduler& scheduler;
  RecordedAttemptQueue& recorded_attempts;
  std::function<void(int abandoned_jobs)> add_threads;
  std::stop_token stop;  // A stop request must also close the scheduler.
};

// Runs the loop. Returns OK once it has stopped or drained, and has freed its lanes. However it
// ends, it leaves the scheduler empty, except for abandoned jobs.
absl::Status RunLeaseLoop(const LeaseContext& context);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_LEASE_LOOP_H_
