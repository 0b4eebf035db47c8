#include "lib/replicator/run/apply_pause.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/state/tables.h"

namespace pgbarge::replicator {
namespace {

constexpr absl::Duration kPauseLockPollInterval = absl::Milliseconds(100);
constexpr absl::Duration kMaxPollInterval = absl::Seconds(3);

std::string KeySql(const std::string& slot) {
  return absl::StrFormat("pg_catalog.hashtextextended(%s, 0)",
                         pg::QuoteLiteral("pgbarge hold " + slot));
}

}  // namespace

absl::StatusOr<PauseRequest> PauseRequest::Take(pg::ConnectOptions target, const std::string& slot,
                                                const std::stop_token& give_up) {
  const std::stop_source stop;
  target.stop = stop.get_token();
  const std::stop_callback while_waiting(give_up, [&] { stop.request_stop(); });
  ASSIGN_OR_RETURN(pg::Connection session, pg::Connection::Open(target));
  RETURN_IF_ERROR(session.Run("SELECT pg_catalog.pg_advisory_lock(" + KeySql(slot) + ")"));
  return PauseRequest(std::move(session));
}

absl::Status PauseRequest::Allow(Lsn position) {
  return session_.Run(absl::StrFormat("SELECT pg_catalog.pg_advisory_lock_shared('%d', '%d')",
                                      static_cast<int32_t>(position.value() >> 32),
                                      static_cast<int32_t>(position.value())));
}

absl::Status PauseLock::Poll(absl::Duration waited) {
  const absl::Time start = MonotonicNow();
  const std::string key = KeySql(slot_);
  // Releasing a lock grants it at once to a session that waits for it.
  ASSIGN_OR_RETURN(const pg::Result locked,
                   target_.Execute(absl::StrFormat(
                       "%sSELECT pg_catalog.pg_try_advisory_lock(%s), %s",
                       is_paused_ ? "" : "SELECT pg_catalog.pg_advisory_unlock(" + key + ");", key,
                       state::HasRequestSql(slot_))));
  has_request_ = locked.front().Bool(1);
  // Apply waits for each poll, so a target that is far away or busy is asked less often.
  next_poll_ = start + std::clamp(20 * (MonotonicNow() - start + waited), kPauseLockPollInterval,
                                  kMaxPollInterval);
  const bool was_paused = std::exchange(is_paused_, !locked.front().Bool(0));
  if (!was_paused && !is_paused_) return absl::OkStatus();

  ASSIGN_OR_RETURN(const pg::Result holder,
                   target_.Query(absl::StrFormat(R"(
      SELECT (SELECT finished FROM pgbarge.replications WHERE slot = $1),
             max(classid::int8 << 32 | objid::int8)
      FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2
        AND pid IN (SELECT pid FROM pg_locks WHERE granted AND %s))",
                                                 pg::IsAdvisoryLockSql(key)),
                                 {slot_}));
  limit_ = Lsn(holder.front().Int(1));
  return holder.front().Bool(0) ? absl::CancelledError("a cutover has finished this replication")
                                : absl::OkStatus();
}

absl::StatusOr<std::string> PauseLock::DescribeHolder() {
  return pg::DescribeSessions(
      target_, absl::StrFormat("ARRAY(SELECT pid FROM pg_locks WHERE granted AND %s)",
                               pg::IsAdvisoryLockSql(KeySql(slot_))));
}

}  // namespace pgbarge::replicator
