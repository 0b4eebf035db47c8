// A shift is the life of one row in pgbarge_outbox.worker: it takes a share of the lanes, feeds the
// scheduler, and stores what comes back.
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

struct Workplace {
  const DispatcherOptions& options;
  Store& store;  // Just enlisted.
  Scheduler& scheduler;
  TrialQueue& trials;
  std::function<void(int abandoned_jobs)> add_threads;
  std::stop_token stop;  // It has also closed the scheduler.
};

// OK once it has stopped or drained, and has handed its lanes over. However it ends, it leaves the
// scheduler empty, but for abandoned jobs.
absl::Status WorkShift(const Workplace& workplace);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_LEASE_LOOP_H_
