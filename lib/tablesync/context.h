#ifndef PGBARGE_LIB_TABLESYNC_CONTEXT_H_
#define PGBARGE_LIB_TABLESYNC_CONTEXT_H_

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/base/mutex.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"
#include "lib/state/tables.h"

namespace pgbarge::tablesync {

// How far a copy has come. For any thread.
class Meter {
 public:
  struct Table {
    std::string name;
    bool is_begun = false;
    bool is_done = false;
    state::CopyCounts counts;
  };
  struct Reading {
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
  Reading reading_ ABSL_GUARDED_BY(mutex_);
};

// What all parts of a copy share.
struct Job {
  // A session for loading and indexing: under the replica role, and with commits that do not wait
  // for the disk. The stream's first commit makes them durable, before the source is told anything.
  absl::StatusOr<pg::Connection> ConnectToTarget(const std::stop_token& stop) const;

  std::string slot;
  pg::ConnectOptions source;
  pg::ConnectOptions target;
  size_t connections = 1;
  Meter* meter = nullptr;
  mapping::TableMapping mapping;
};

}  // namespace pgbarge::tablesync

#endif  // PGBARGE_LIB_TABLESYNC_CONTEXT_H_
