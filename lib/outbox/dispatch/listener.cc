#include "lib/outbox/dispatch/listener.h"

#include <poll.h>

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/outbox/db/connection.h"
#include "lib/pg/input.h"

namespace pgbarge::outbox {
namespace {

// Whether there were any.
bool TakeNotifications(PGconn* connection) {
  bool has_any = false;
  while (PGnotify* notification = PQnotifies(connection)) {
    PQfreemem(notification);
    has_any = true;
  }
  return has_any;
}

// OK if there is nothing to listen to.
absl::Status ListenOnce(const DispatcherOptions& options, absl::FunctionRef<void()> wake,
                        bool& is_failing, const std::stop_token& stop) {
  const bool is_direct = !options.listen_database.empty();
  Connection connection(Endpoint(is_direct ? options.listen_database : options.database,
                                 /*prepared_statements=*/false),
                        {.silence = SilenceLimit(options.lease), .stop = stop});
  ASSIGN_OR_RETURN(const std::vector<Rows> server,
                   connection.Run({{"SELECT pg_catalog.pg_backend_pid()"}}));
  // A pooler makes up the process id that it reports. It would leave LISTEN behind on a server
  // connection, for other clients to get the notifications.
  if (!is_direct && server[0].Int(0, 0) != PQbackendPID(connection.handle())) {
    LOG(INFO) << "the outbox is reached through a pooler, so it is polled; to be notified, also "
                 "give a direct connection to listen on";
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(connection.Run({{"LISTEN pgbarge_outbox"}}).status());
  is_failing = false;
  wake();
  while (true) {
    if (TakeNotifications(connection.handle())) wake();
    RETURN_IF_ERROR(pg::ReceiveInput(connection.handle(), POLLIN, pg::kWaitSlice, stop).status());
  }
}

}  // namespace

void Listen(const DispatcherOptions& options, absl::FunctionRef<void()> wake,
            const std::stop_token& stop) {
  bool is_failing = false;
  do {
    const absl::Status status = ListenOnce(options, wake, is_failing, stop);
    if (status.ok() || stop.stop_requested()) return;
    LOG_IF(WARNING, !std::exchange(is_failing, true))
        << "the outbox is polled for now, as listening failed: " << FirstLine(status);
  } while (Sleep(absl::Seconds(1), stop).ok());
}

}  // namespace pgbarge::outbox
