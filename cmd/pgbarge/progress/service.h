// What `replicate` tells systemd, and the file by which a service remembers that it has run.
#ifndef PGBARGE_CMD_PGBARGE_PROGRESS_SERVICE_H_
#define PGBARGE_CMD_PGBARGE_PROGRESS_SERVICE_H_

#include <string>

#include "absl/time/time.h"
#include "lib/replicator/replicator.h"

namespace pgbarge::cli {

// Does nothing about systemd unless that has started the process with Type=notify.
class ServiceReporter {
 public:
  // `state_file` may be empty.
  explicit ServiceReporter(std::string state_file) : state_file_(std::move(state_file)) {}

  // Whether the file exists. Fails if it could not be created.
  absl::StatusOr<bool> HasRunBefore() const;

  // Says that the process is ready, once it has passed its checks or begun to wait for a server;
  // feeds the watchdog; and creates the file once there is an applied LSN.
  void Report(const replicator::Progress& progress);

 private:
  std::string state_file_;
  absl::Time next_notice_ = absl::InfinitePast();
};

}  // namespace pgbarge::cli

#endif  // PGBARGE_CMD_PGBARGE_PROGRESS_SERVICE_H_
