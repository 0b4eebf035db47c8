// Tells an error that lasts from an outage. Both end a session, but only an outage is worth waiting
// out while the slot holds WAL.
#ifndef PGBARGE_LIB_REPLICATOR_RUN_LASTING_ERRORS_H_
#define PGBARGE_LIB_REPLICATOR_RUN_LASTING_ERRORS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto_decode/lsn.h"

namespace pgbarge::replicator {

// Marks an error as that of a copy, which both servers were up to begin.
absl::Status OfCopy(absl::Status error);

class LastingErrors {
 public:
  // Returns `error`, with which a session has ended; or a refusal if the same part of a copy has
  // failed in the same way too often.
  absl::Status JudgeCopy(const absl::Status& error);

  // Returns `error`, with which a stream has ended at `position`. After several in a row at one LSN
  // it returns a refusal, if `describe_large_row` finds a row that may be the cause: a server that
  // runs out of memory may crash instead of saying so.
  absl::Status JudgeStream(const absl::Status& error, Lsn position,
                           absl::FunctionRef<std::string()> describe_large_row);

 private:
  std::string copy_error_;
  int copy_failures_ = 0;
  Lsn position_;
  int stream_failures_ = 0;
};

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_RUN_LASTING_ERRORS_H_
