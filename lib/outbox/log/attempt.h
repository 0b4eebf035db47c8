// The data that passes between a worker's SQL and its scheduler: events to handle, and what became
// of them.
//
// An event is "parked" once it is copied from the log into table `parked`. That happens when it
// fails, or must wait behind an event of its key that has failed.
#ifndef PGBARGE_LIB_OUTBOX_LOG_ATTEMPT_H_
#define PGBARGE_LIB_OUTBOX_LOG_ATTEMPT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "lib/outbox/dispatcher.h"

namespace pgbarge::outbox {

// One coming attempt to handle an event.
struct Attempt {
  Event event;
  int lane = 0;
  bool is_parked = false;   // It has a row in table `parked`, and not only in the log.
  bool is_suspect = false;  // A process may have crashed while handling it.
  // Whether the read saw other parked events of its key: any, for an event from the log; later
  // ones, for a parked event.
  bool has_other_parked = false;
  bool runs_alone = false;   // It was in a batch that failed, so it is not batched again.
  bool is_recorded = false;  // It has been stored in advance, in case it crashes the process.
};

// A failed attempt, as it is to be stored with its parked event.
struct Failure {
  enum class Kind {
    kRetry,
    kSuspect,  // Written before an attempt. If it stays, the attempt crashed the process.
    kDead,
    kBlock,      // Dead, and the later events of its key wait.
    kWithdrawn,  // Takes back a kSuspect whose attempt was never made.
    kOutage,     // A retry that has used no attempt.
  };

  int64_t id = 0;
  Kind kind = Kind::kRetry;
  int attempts = 0;
  absl::Duration delay;
  std::string error;
};

// What has happened to events since the worker's last checkpoint, which is when it saves its
// progress.
struct Changes {
  std::vector<int64_t> handled;
  std::vector<int64_t> parked;  // To be copied from the log into table `parked`.
  // The ids in `handled` that are to be deleted from table `parked`.
  std::vector<int64_t> unparked;
  std::vector<Failure> failures;  // Each is of an event that is parked already, or is in `parked`.
  // Events that died as an outage began. They are to be redriven once the rest is saved.
  std::vector<int64_t> revived;
};

}  // namespace pgbarge::outbox

#endif  // PGBARGE_LIB_OUTBOX_LOG_ATTEMPT_H_
