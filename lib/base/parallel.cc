#include "lib/base/parallel.h"

#include <thread>
#include <vector>

#include "lib/base/mutex.h"

namespace pgbarge {

absl::Status RunInParallel(size_t count, const std::stop_token& stop,
                           absl::FunctionRef<absl::Status(const std::stop_token&)> work) {
  std::stop_source stop_all;
  const std::stop_callback forward_stop(stop, [&] { stop_all.request_stop(); });
  Mutex mutex;
  absl::Status first_error;
  std::vector<std::jthread> threads(count);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const absl::Status status = work(stop_all.get_token());
      if (status.ok()) return;
      const MutexLock lock(mutex);
      first_error.Update(status);
      stop_all.request_stop();
    });
  }
  threads.clear();
  return first_error;
}

}  // namespace pgbarge
