// Lets independent queries share their round trips.
#ifndef PGBARGE_LIB_PG_OVERLAP_H_
#define PGBARGE_LIB_PG_OVERLAP_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace pgbarge::pg {

class Connection;

// Runs `tasks`, which may all use `connections`, and returns the first error in their order.
//
// Each task has a thread, but only one runs at a time: the next starts, or goes on, when that one
// waits for a server's answer. So the tasks need no locks, and their queries travel together. A
// task may call Overlap() in turn. It must not open a transaction, or change a setting that another
// task depends on.
absl::Status Overlap(const std::vector<Connection*>& connections,
                     const std::vector<std::function<absl::Status()>>& tasks);

// Each task's thread has a heap of its own, in which freed memory would stay unused. Overlap()
// gives that back to the system. Call this once large results of the tasks have been freed too.
void ReturnMemoryOfTasks();

// The right to run, which the tasks of Overlap() pass on while they wait.
class Turn {
 public:
  // Lets other tasks run until `condition` holds.
  void YieldUntil(absl::FunctionRef<bool()> condition);
  // Lets other tasks run during `wait`, which must touch nothing that they use.
  void YieldDuring(absl::FunctionRef<void()> wait);

 private:
  friend absl::Status Overlap(const std::vector<Connection*>& connections,
                              const std::vector<std::function<absl::Status()>>& tasks);

  std::mutex mutex_;
  std::condition_variable_any changed_;
};

}  // namespace pgbarge::pg

#endif  // PGBARGE_LIB_PG_OVERLAP_H_
