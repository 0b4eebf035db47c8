// std::mutex with the annotations that ABSL_GUARDED_BY needs; `tools/dev lint` checks them.
//
// absl::Mutex is not used because ThreadSanitizer cannot see into Debian's build of it, and would
// report every access under it as a race.
#ifndef PGBARGE_LIB_BASE_MUTEX_H_
#define PGBARGE_LIB_BASE_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"

namespace pgbarge {

class ABSL_LOCKABLE Mutex : public std::mutex {};

// Holds a Mutex for its lifetime. std::condition_variable can wait on it.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;
};

}  // namespace pgbarge

#endif  // PGBARGE_LIB_BASE_MUTEX_H_
