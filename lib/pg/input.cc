#include "lib/pg/input.h"

#include <algorithm>

#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"

namespace pgbarge::pg {

absl::StatusOr<bool> ReceiveInput(PGconn* connection, absl::Duration timeout,
                                  absl::FunctionRef<absl::StatusOr<bool>(absl::Duration)> wait) {
  if (PQsocket(connection) < 0) return ConnectionError(connection);
  ASSIGN_OR_RETURN(const bool is_ready, wait(std::min(timeout, kWaitSlice)));
  if (PQconsumeInput(connection) == 0) return ConnectionError(connection);
  return is_ready;
}

absl::StatusOr<bool> ReceiveInput(PGconn* connection, int events, absl::Duration timeout,
                                  const std::stop_token& stop) {
  return ReceiveInput(connection, timeout, [&](absl::Duration slice) {
    return WaitForEvents(PQsocket(connection), events, slice, stop);
  });
}

}  // namespace pgbarge::pg
