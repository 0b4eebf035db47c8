// Lets several threads take turns at one connection.
#ifndef PGBARGE_LIB_PG_SHARED_CONNECTION_H_
#define PGBARGE_LIB_PG_SHARED_CONNECTION_H_

#include "lib/base/mutex.h"
#include "lib/pg/connection.h"

namespace pgbarge::pg {

class SharedConnection {
 public:
  // While this object is in use, nothing else may use `connection`.
  explicit SharedConnection(Connection& connection) : connection_(&connection) {}

  // Returns query(connection, arguments...), once no other thread uses the connection.
  template <typename Query, typename... Arguments>
  auto Call(Query query, const Arguments&... arguments) {
    const MutexLock lock(mutex_);
    return query(*connection_, arguments...);
  }

  // Returns Unavailable if the server has hung up. It never waits for another thread's query,
  // since that thread will notice by itself.
  absl::Status CheckOpen() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
    return lock ? connection_->ReceiveInput(absl::ZeroDuration()).status() : absl::OkStatus();
  }

 private:
  Mutex mutex_;
  Connection* const connection_ ABSL_PT_GUARDED_BY(mutex_);
};

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_SHARED_CONNECTION_H_
