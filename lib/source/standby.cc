#include "lib/source/standby.h"

#include <utility>

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/source/resume_checks.h"
#include "lib/source/slots.h"

namespace pgbarge::source {
namespace {

constexpr const char* kLogSnapshotHint =
    "a slot on a standby waits until the primary logs its running transactions, which an idle one "
    "does not. Run there: SELECT pg_log_standby_snapshot(); or give it as --primary, with EXECUTE "
    "on that function.";

absl::Status WaitForReplayOf(pg::Connection& primary, pg::ConnectOptions standby_options) {
  standby_options.replication = false;
  ASSIGN_OR_RETURN(pg::Connection standby, pg::Connection::Open(standby_options));
  ASSIGN_OR_RETURN(const Lsn now, CurrentWalLsn(primary));
  Backoff notices(absl::Seconds(5), absl::Minutes(10));
  for (absl::Time next_notice = MonotonicNow() + notices.Next();;) {
    ASSIGN_OR_RETURN(const WalEnd replayed, ReadWalEnd(standby));
    if (replayed.lsn >= now || !replayed.is_standby) return absl::OkStatus();
    if (MonotonicNow() > next_notice) {
      next_notice += notices.Next();
      LOG(WARNING) << "waiting for the standby to replay from " << replayed.lsn << " to " << now;
    }
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(10), standby.stop()));
  }
}

}  // namespace

absl::StatusOr<std::jthread> HelpStandbyCreateSlot(pg::Connection& server) {
  if (!server.is_standby()) return std::jthread();
  const pg::ConnectOptions& options = server.options();
  if (options.primary.empty()) {
    LOG(INFO) << kLogSnapshotHint;
    return std::jthread();
  }
  ASSIGN_OR_RETURN(pg::Connection primary,
                   Annotate(pg::Connection::Open({.connection_string = options.primary,
                                                  .empty_search_path = true,
                                                  .network_timeout = options.network_timeout,
                                                  .stop = options.stop,
                                                  .name = "the primary"}),
                            "could not connect to the primary"));
  RETURN_IF_ERROR(WaitForReplayOf(primary, options));
  return std::jthread([primary = std::move(primary)](const std::stop_token& done) mutable {
    primary.set_stop(done);
    absl::Status status;
    // The transaction ID makes the WAL writer flush the record.
    for (Backoff delays(absl::Milliseconds(20), absl::Seconds(2)); status.ok();) {
      status = primary.Run("SELECT pg_log_standby_snapshot(), pg_current_xact_id()");
      if (status.ok()) status = Sleep(delays.Next(), done);
    }
    LOG_IF(WARNING, !absl::IsCancelled(status)) << FirstLine(status) << "; " << kLogSnapshotHint;
  });
}

}  // namespace pgbarge::source
