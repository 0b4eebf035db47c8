// Reads what a server has sent into libpq's buffer.
#ifndef PGBARGE_LIB_PG_INPUT_H_
#define PGBARGE_LIB_PG_INPUT_H_

#include <libpq-fe.h>

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace pgbarge::pg {

// The longest that a reader may wait for its socket before it asks libpq again. TLS may hold
// decrypted bytes, which poll() cannot see.
inline constexpr absl::Duration kWaitSlice = absl::Milliseconds(100);

// Waits for up to `timeout` or kWaitSlice, through `wait`, which returns whether the socket became
// ready. Then reads either way, and returns that answer.
absl::StatusOr<bool> ReceiveInput(PGconn* connection, absl::Duration timeout,
                                  absl::FunctionRef<absl::StatusOr<bool>(absl::Duration)> wait);
// The same with a plain wait for `events` on the socket.
absl::StatusOr<bool> ReceiveInput(PGconn* connection, int events, absl::Duration timeout,
                                  const std::stop_token& stop);

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_INPUT_H_
