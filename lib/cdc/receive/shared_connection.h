#ifndef PGBARGE_LIB_CDC_RECEIVE_SHARED_CONNECTION_H_
#define PGBARGE_LIB_CDC_RECEIVE_SHARED_CONNECTION_H_

#include <mutex>
#include <utility>

#include "lib/pg/connection.h"

namespace pgbarge::cdc {

// A connection that threads take turns at.
class SharedConnection {
 public:
  explicit SharedConnection(pg::Connection connection) : connection_(std::move(connection)) {}

  // Returns query(connection, arguments...).
  template <typename Query, typename... Arguments>
  auto Call(Query query, const Arguments&... arguments) {
    const std::scoped_lock lock(mutex_);
    return query(connection_, arguments...);
  }

  // Unavailable if the server has hung up. Never waits: a thread that is using it will find out.
  absl::Status CheckOpen() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock ? connection_.ReceiveInput(absl::ZeroDuration()).status() : absl::OkStatus();
  }

 private:
  std::mutex mutex_;
  pg::Connection connection_;
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_RECEIVE_SHARED_CONNECTION_H_
