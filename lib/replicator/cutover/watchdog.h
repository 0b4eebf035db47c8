// A process that outlives a cutover that is killed, and lets the traffic go on: PgBouncer would
// stay paused for ever. watchdog.cc also defines WatchSwitch().
#ifndef PGBARGE_LIB_REPLICATOR_CUTOVER_WATCHDOG_H_
#define PGBARGE_LIB_REPLICATOR_CUTOVER_WATCHDOG_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "lib/base/file_descriptor.h"
#include "lib/replicator/cutover/switch_record.h"

namespace pgbarge::replicator {

class Watchdog {
 public:
  // Starts the program of PgBouncerOptions::watchdog. If `arguments` is empty, nothing watches.
  static absl::StatusOr<std::unique_ptr<Watchdog>> Start(const std::vector<std::string>& arguments);

  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  // Waits for it to act on the last record.
  ~Watchdog();

  absl::Status Tell(const SwitchRecord& record);

 private:
  Watchdog() = default;

  FileDescriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_CUTOVER_WATCHDOG_H_
