// The NOTIFY that wakes dispatchers after events are published.
#ifndef PGBARGE_LIB_OUTBOX_PUBLISH_NOTIFIER_H_
#define PGBARGE_LIB_OUTBOX_PUBLISH_NOTIFIER_H_

#include <condition_variable>
#include <stop_token>
#include <thread>

#include "lib/base/mutex.h"
#include "lib/outbox/db/connection.h"

namespace pgbarge::outbox {

// Sends NOTIFY on a connection and a thread of its own: as often as NotifyPace allows,
// and always once more after the last request. A failure is only logged, as
// dispatchers also poll.
class Notifier {
 public:
  explicit Notifier(const Endpoint& endpoint);
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  ~Notifier();

  // Asks for a NOTIFY. Any thread may call it.
  void Request();

 private:
  void Run(const std::stop_token& closing);

  std::stop_source give_up_;
  Connection connection_;
  Mutex mutex_;
  std::condition_variable_any requested_;
  int64_t requests_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread thread_;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_PUBLISH_NOTIFIER_H_
