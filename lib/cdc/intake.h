#ifndef PGBARGE_LIB_CDC_INTAKE_H_
#define PGBARGE_LIB_CDC_INTAKE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "lib/cdc/inbox.h"
#include "lib/cdc/pacer.h"
#include "lib/cdc/recorder.h"
#include "lib/pg/connection.h"
#include "lib/spool/spool.h"

namespace pgbarge::cdc {

// Reads a started replication stream into an Inbox, and reports back to the source. It never waits
// for the sink, so a slow sink can neither time the stream out nor block the source's shutdown.
class Intake {
 public:
  Intake(pg::Connection& connection, spool::Spool& spool, Recorder& recorder, Inbox& inbox)
      : connection_(connection), spool_(spool), recorder_(recorder), inbox_(inbox) {}

  // Runs until it fails or the connection's stop token fires, and says so in the inbox. Its last
  // act is to confirm what is durable.
  void Run();

 private:
  absl::Status Follow();
  // True if it ended because the socket had no more.
  absl::StatusOr<bool> ReadGulp(absl::Duration timeout);
  absl::Status Handle(absl::string_view copy_data);
  absl::Status Report();
  std::string StatusUpdate(Lsn flushed, bool reply_wanted) const;

  pg::Connection& connection_;
  spool::Spool& spool_;
  Recorder& recorder_;
  Inbox& inbox_;

  Pacer pacer_;
  Lsn sent_;  // The source's newest keepalive position.
  bool pinged_ = false;
  absl::Time next_report_ = absl::InfinitePast();
};

}  // namespace pgbarge::cdc

#endif  // PGBARGE_LIB_CDC_INTAKE_H_
