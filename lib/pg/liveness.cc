#include "lib/pg/liveness.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"

// A silent connection asks the server about itself on a second one, which never asks in turn.
// NOLINTBEGIN(misc-no-recursion)
namespace pgbarge::pg {
namespace {

enum class SessionState { kWorking, kMaybeStalled, kGone };

absl::StatusOr<SessionState> AskServer(ConnectOptions options, const SessionId& session) {
  options.replication = false;
  absl::StatusOr<Connection> connection = Connection::OpenBare(options);
  if (!connection.ok()) {
    // A server that is merely full tells nothing, and would not let us reconnect either.
    ASSIGN_OR_RETURN(const bool answers, ServerAnswers(options));
    return answers ? SessionState::kWorking : SessionState::kGone;
  }
  // Only the role that logged in may see what its sessions are doing. A walsender that needs WAL to
  // create a slot counts that as waiting for its client.
  const absl::StatusOr<Result> activity =
      connection->Execute(absl::StrFormat(R"(
      SET ROLE NONE; SET search_path = '';
      SELECT wait_event_type IN ('Client', 'Activity') AND query !~ '^CREATE_REPLICATION_SLOT'
      FROM pg_stat_get_activity(%d)
      WHERE extract(epoch FROM backend_start)::text = %s)",
                                          session.pid, QuoteLiteral(session.started)));
  RETURN_IF_ERROR(CheckStop(options.stop));
  if (!activity.ok())
    return absl::IsUnavailable(activity.status()) ? SessionState::kMaybeStalled
                                                  : SessionState::kWorking;
  if (activity->empty()) return SessionState::kGone;
  // If it waits for us while we wait for it, what one of us sent is not arriving.
  return activity->front().Bool(0) ? SessionState::kMaybeStalled : SessionState::kWorking;
}

// Logs which sessions block `session`. If none does, it may simply have much to do, so its own
// state is logged only once the wait is long.
absl::Status LogWait(ConnectOptions options, const SessionId& session, absl::Duration waited) {
  constexpr absl::Duration kLongStatement = absl::Seconds(20);
  const std::string server = std::exchange(options.name, "");
  options.replication = false;
  ASSIGN_OR_RETURN(Connection connection, Connection::OpenBare(options));
  RETURN_IF_ERROR(connection.Run("SET ROLE NONE"));
  ASSIGN_OR_RETURN(
      const std::string blockers,
      DescribeSessions(connection, absl::StrFormat("pg_blocking_pids(%d)", session.pid)));
  LOG_IF(WARNING, !blockers.empty()) << "waiting on " << server << " for " << blockers;
  if (!blockers.empty() || waited < kLongStatement) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string own,
                   DescribeSessions(connection, absl::StrFormat("ARRAY[%d]", session.pid)));
  LOG_IF(INFO, !own.empty()) << "no answer for " << absl::Trunc(waited, absl::Seconds(1))
                             << " from " << server << "'s " << own;
  return absl::OkStatus();
}

}  // namespace

void Liveness::OnProgress() {
  silence_ = waited_ = absl::ZeroDuration();
  next_notice_ = kFirstNotice;
  may_be_stalled_ = false;
}

absl::Status Liveness::OnSilence(int socket, absl::Duration waited) {
  // A slow link takes long to drain the socket's buffer.
  int unsent = 0;
  if (ioctl(socket, SIOCOUTQ, &unsent) == 0 && unsent < std::exchange(unsent_bytes_, unsent)) {
    OnProgress();
  }
  waited_ += waited;
  if (waited_ >= next_notice_ && session_.pid != 0 && !options_.name.empty()) {
    next_notice_ += std::min(3 * next_notice_, absl::Minutes(10));
    LogWait(options_, session_, waited_).IgnoreError();
  }
  silence_ += waited;
  if (silence_ < options_.network_timeout / 2) return absl::OkStatus();
  silence_ = absl::ZeroDuration();

  ASSIGN_OR_RETURN(const SessionState state,
                   session_.pid == 0 ? SessionState::kMaybeStalled : AskServer(options_, session_));
  const bool seemed_stalled = std::exchange(may_be_stalled_, state == SessionState::kMaybeStalled);
  if (state != SessionState::kGone && !(seemed_stalled && may_be_stalled_)) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the connection has gone silent",
                   session_.pid == 0 ? "" : absl::StrCat(", to process ", session_.pid)));
}

}  // namespace pgbarge::pg
// NOLINTEND(misc-no-recursion)
