// Turns SIGINT and SIGTERM into a stop request.
#ifndef PGBARGE_LIB_SIGNALS_SIGNALS_H_
#define PGBARGE_LIB_SIGNALS_SIGNALS_H_

#include <functional>
#include <stop_token>

namespace pgbarge {

// Returns a token that SIGINT or SIGTERM stops, in place of ending the process. Call it once,
// before any other thread starts: it blocks both signals, and later threads and children inherit
// that.
//
// If `on_hangup` is set, SIGHUP calls it on another thread, and stops the token if it returns true.
std::stop_token StopOnSignal(std::function<bool()> on_hangup = nullptr);

}  // namespace pgbarge

#endif  // PGBARGE_LIB_SIGNALS_SIGNALS_H_
