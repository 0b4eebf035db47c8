#include "lib/pg/liveness.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/connection.h"
#include "lib/pg/quote.h"

namespace pgbarge::pg {
namespace {

enum class Verdict { kAtWork, kInDoubt, kGone };

absl::StatusOr<Verdict> AskServer(ConnectOptions options, const SessionId& session) {
  options.replication = false;
  absl::StatusOr<Connection> connection = Connection::OpenBare(options);
  if (!connection.ok()) {
    // A server that is merely full tells nothing, and would not let us reconnect either.
    ASSIGN_OR_RETURN(const bool answers, ServerAnswers(options));
    return answers ? Verdict::kAtWork : Verdict::kGone;
  }
  // Only the role that logged in may see what its sessions are doing.
  const absl::StatusOr<Result> activity =
      connection->Execute(absl::StrFormat(R"(
      SET ROLE NONE; SET search_path = '';
      SELECT wait_event_type IN ('Client', 'Activity') FROM pg_stat_get_activity(%d)
      WHERE extract(epoch FROM backend_start)::text = %s)",
                                          session.pid, QuoteLiteral(session.started)));
  RETURN_IF_ERROR(CheckStop(options.stop));
  if (!activity.ok())
    return absl::IsUnavailable(activity.status()) ? Verdict::kInDoubt : Verdict::kAtWork;
  if (activity->empty()) return Verdict::kGone;
  // If it waits for us while we wait for it, what one of us sent is not arriving.
  return activity->front().Bool(0) ? Verdict::kInDoubt : Verdict::kAtWork;
}

}  // namespace

void Liveness::OnProgress() {
  silence_ = absl::ZeroDuration();
  in_doubt_ = false;
}

absl::Status Liveness::OnSilence(int socket, absl::Duration waited) {
  // A slow link takes long to drain the socket's buffer.
  int unsent = 0;
  if (ioctl(socket, SIOCOUTQ, &unsent) == 0 && unsent < std::exchange(unsent_bytes_, unsent)) {
    OnProgress();
  }
  silence_ += waited;
  if (silence_ < options_.network_timeout / 2) return absl::OkStatus();
  silence_ = absl::ZeroDuration();

  ASSIGN_OR_RETURN(const Verdict verdict,
                   session_.pid == 0 ? Verdict::kInDoubt : AskServer(options_, session_));
  const bool was_in_doubt = std::exchange(in_doubt_, verdict == Verdict::kInDoubt);
  if (verdict != Verdict::kGone && !(was_in_doubt && in_doubt_)) return absl::OkStatus();
  return absl::UnavailableError("the connection has gone silent");
}

}  // namespace pgbarge::pg
