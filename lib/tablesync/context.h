// The settings and the progress counters that all phases of an initial copy share.
#ifndef PGBARGE_LIB_TABLESYNC_CONTEXT_H_
#define PGBARGE_LIB_TABLESYNC_CONTEXT_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "glog/logging.h"
#include "lib/base/mutex.h"
#include "lib/base/parallel.h"
#include "lib/base/status.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "lib/state/tables.h"

namespace pgbarge::tablesync {

// The progress of an initial copy. Thread-safe.
class CopyProgress {
 public:
  struct Table {
    std::string name;
    bool is_begun = false;
    bool is_done = false;
    state::CopyCounts counts;
  };
  // The progress of each table by its source OID, and the number of DDL statements planned and run.
  struct Totals {
    std::map<Oid, Table> tables;
    uint64_t steps = 0;
    uint64_t steps_done = 0;
  };

  // Calls `use` on the Reading, under a lock.
  template <typename Function>
  auto With(Function use) {
    const MutexLock lock(mutex_);
    return use(reading_);
  }

 private:
  Mutex mutex_;
  Totals reading_ ABSL_GUARDED_BY(mutex_);
};

// The settings of one initial copy.
struct CopyContext {
  // Opens a target session for loading rows and building indexes. It runs with
  // session_replication_role = replica and synchronous_commit = off. Apply's first commit makes its
  // work durable, before any LSN is confirmed to the source.
  absl::StatusOr<pg::Connection> ConnectToTarget(const std::stop_token& stop) const;

  std::string slot;
  pg::ConnectOptions source;
  pg::ConnectOptions target;
  size_t connections = 1;
  CopyProgress* copy_progress = nullptr;
  mapping::TableMapping mapping;
};

// Calls `work` on up to `count` threads, each with what `connect` has returned there. A thread that
// cannot connect leaves the work to the others, as a server may allow fewer connections than
// --jobs asks for. That is an error only if none can.
template <typename Connect, typename Work>
absl::Status RunOnConnections(size_t count, const std::stop_token& stop, Connect connect,
                              Work work) {
  std::atomic<size_t> refused = 0;
  return RunInParallel(count, stop, [&](const std::stop_token& own_stop) {
    auto connected = connect(own_stop);
    if (connected.ok()) return work(*connected);
    const size_t turn = absl::IsUnavailable(connected.status()) ? ++refused : count;
    if (turn == count) return connected.status();
    LOG_IF(WARNING, turn == 1) << "going on with fewer connections than --jobs: "
                               << FirstLine(connected.status());
    return absl::OkStatus();
  });
}

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_CONTEXT_H_
