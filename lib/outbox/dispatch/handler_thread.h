// The threads that call a subscription's handler.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_HANDLER_THREAD_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_HANDLER_THREAD_H_

#include <memory>

#include "absl/time/time.h"
#include "lib/outbox/db/connection.h"
#include "lib/outbox/dispatch/scheduler.h"

namespace pgbarge::outbox {

// The body of a handler thread: runs the scheduler's jobs until that is closed. It owns all that it
// uses, so it can be left behind in a handler that never returns. `give_up` ends its own waits for
// the database.
void RunHandlerThread(const std::shared_ptr<Scheduler>& scheduler, const Endpoint& endpoint,
                      absl::Duration lease, const std::stop_token& give_up);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_HANDLER_THREAD_H_
