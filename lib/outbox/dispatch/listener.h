// The LISTEN connection that wakes a dispatcher when events are published.
#ifndef PGBARGE_LIB_OUTBOX_DISPATCH_LISTENER_H_
#define PGBARGE_LIB_OUTBOX_DISPATCH_LISTENER_H_

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::outbox {

// Calls `wake` whenever events may have been published, until `stop` is requested. Failures are
// only logged, as dispatchers also poll.
void Listen(const DispatcherOptions& options, absl::FunctionRef<void()> wake,
            const std::stop_token& stop);

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_DISPATCH_LISTENER_H_
