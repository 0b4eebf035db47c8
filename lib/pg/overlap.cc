#include "lib/pg/overlap.h"

#include <malloc.h>

#include <thread>
#include <utility>

#include "absl/algorithm/container.h"
#include "lib/pg/connection.h"

namespace pgbarge::pg {

void Turn::YieldUntil(absl::FunctionRef<bool()> condition) {
  changed_.notify_all();
  changed_.wait(mutex_, condition);
}

void Turn::YieldDuring(absl::FunctionRef<void()> wait) {
  changed_.notify_all();
  mutex_.unlock();
  wait();
  mutex_.lock();
}

void ReturnMemoryOfTasks() { malloc_trim(0); }

absl::Status Overlap(const std::vector<Connection*>& connections,
                     const std::vector<std::function<absl::Status()>>& tasks) {
  Turn own;
  Turn* const outer = connections.empty() ? nullptr : connections.front()->turn_;
  Turn& turn = outer != nullptr ? *outer : own;
  std::unique_lock<std::mutex> lock(own.mutex_, std::defer_lock);
  if (outer == nullptr) lock.lock();
  for (Connection* connection : connections) connection->turn_ = &turn;

  std::vector<absl::Status> results(tasks.size());
  std::vector<std::jthread> threads;
  size_t ended = 0;
  for (size_t i = 0; i < tasks.size(); ++i) {
    bool has_started = false;
    threads.emplace_back([&, i] {
      const std::lock_guard<std::mutex> running(turn.mutex_);
      has_started = true;
      results[i] = tasks[i]();
      ++ended;
      turn.changed_.notify_all();
    });
    turn.YieldUntil([&] { return has_started; });
  }
  turn.YieldUntil([&] { return ended == tasks.size(); });
  threads.clear();
  if (outer == nullptr) ReturnMemoryOfTasks();

  for (Connection* connection : connections) connection->turn_ = outer;
  const auto failure = absl::c_find_if_not(results, std::mem_fn(&absl::Status::ok));
  return failure == results.end() ? absl::OkStatus() : *failure;
}

}  // namespace pgbarge::pg
