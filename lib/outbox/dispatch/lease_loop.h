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

// Runs the loop. `store` must have just registered, and `stop` must also close the scheduler.
// `add_threads` is called regularly, to replace the threads that are stuck in abandoned jobs.
//
// Returns OK once the loop has stopped or drained, and has freed its lanes. However it ends, it
// leaves the scheduler empty, except for abandoned jobs.
absl::Status RunLeaseLoop(const DispatcherOptions& options, WorkerStore& store,
                          Scheduler& scheduler, RecordedAttemptQueue& recorded_attempts,
                          const std::function<void(int abandoned_jobs)>& add_threads,
                          const std::stop_token& stop);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_LEASE_LOOP_H_
