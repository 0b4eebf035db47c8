// What passes between a worker's database side and its scheduler.
#ifndef PGBARGE_LIB_OUTBOX_LOG_ATTEMPT_H_
#define PGBARGE_LIB_OUTBOX_LOG_ATTEMPT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::outbox {

// An event on its way to a handler.
struct Delivery {
  Event event;
  int lane = 0;
  bool is_parked = false;   // Or else only the log has it.
  bool is_suspect = false;  // A process may have crashed on it.
  // As the read saw it. For one from the log: its key has parked events. For a parked one: more of
  // them follow it.
  bool has_parked_company = false;
};

struct Failure {
  enum class XidStatus {
    kRetry,
    kSuspect,  // The attempt is yet to be made. If this record stands, it ended the process.
    kDead,
    kBlock,      // Dead, and its key waits.
    kWithdrawn,  // The attempt that was recorded has not been made after all.
  };

  int64_t id = 0;
  XidStatus fate = XidStatus::kRetry;
  int attempts = 0;
  absl::Duration delay;
  std::string error;
};

// What has happened since the last checkpoint.
struct Changes {
  std::vector<int64_t> handled;
  std::vector<int64_t> parked;    // To be copied from the log.
  std::vector<int64_t> unparked;  // Those of `handled` that are parked.
  std::vector<Failure> failures;  // All of parked events, counting `parked`.
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_ATTEMPT_H_
