#include "lib/source/slot_health.h"

#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"
#include "lib/base/status.h"

namespace pgbarge::source {
namespace {

// A physical walsender has no database. A standby's slot sync worker can have any application_name,
// so its query counts too, where the role may see that.
constexpr const char* kFailoverSql = R"(
    SELECT EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL)
               OR EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND restart_lsn IS NOT NULL),
           NOT EXISTS (SELECT FROM pg_replication_slots s WHERE slot_name = $1 AND NOT (to_jsonb(s) ->> 'failover')::bool),
           EXISTS (SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
               application_name LIKE '%slotsync worker' OR query LIKE '%WHERE failover and NOT temporary')),
           current_setting('synchronized_standby_slots', true) <> '',
           current_setting('hot_standby_feedback')::bool)";

// Why the primary's slot would not survive, or OK.
absl::Status FindFailoverProblem(int version, pg::Row facts) {
  if (version < 170000) {
    return Refusal("a standby gets no slots from its primary before PostgreSQL 17",
                   "A failover means starting over. From PostgreSQL 16 you can read from the "
                   "standby instead, with --primary.");
  }
  if (!facts.Bool(1))
    return Refusal("it is no failover slot",
                   "replicate makes it one when it starts, unless it has adopted the slot.");
  if (!facts.Bool(2)) {
    return Refusal(
        "no standby is seen to synchronize slots",
        "On the standby, turn on sync_replication_slots and hot_standby_feedback, and set "
        "primary_slot_name and a dbname in primary_conninfo.");
  }
  if (facts.Bool(3)) return absl::OkStatus();
  return Refusal("the target can get ahead of the standby",
                 "On the source, list the standby's slot in synchronized_standby_slots.");
}

}  // namespace

absl::StatusOr<std::optional<bool>> CheckFailover(pg::Connection& server, const std::string& slot,
                                                  Findings& findings) {
  ASSIGN_OR_RETURN(const pg::Result result, server.Query(kFailoverSql, {slot}));
  const pg::Row facts = result.front();
  if (server.is_standby()) {
    if (!facts.Bool(4)) {
      findings.Warn("standby_feedback", "hot_standby_feedback",
                    "the source is a standby without hot_standby_feedback, so a vacuum on its "
                    "primary can cancel the copy and invalidate the slot",
                    "Turn it on there, and give the standby a primary_slot_name.");
    }
    findings.Note("failover", slot,
                  "the slot is on a standby, and would survive the promotion of that standby");
    return true;
  }
  if (!facts.Bool(0)) return std::nullopt;
  const absl::Status problem = FindFailoverProblem(server.server_version(), facts);
  findings.Add(
      Severity::kWarning, "slot_not_synchronized", slot,
      Annotate(problem, absl::StrFormat("slot \"%s\" would not survive a promotion", slot)));
  if (problem.ok()) {
    findings.Note("failover", slot,
                  "the slot would survive the promotion of a standby on which pg_replication_slots "
                  "shows it as synced, and not temporary");
  }
  return problem.ok();
}

void CheckSafeWalSize(const std::string& slot, const SlotLsns& lsns, Findings& findings) {
  const uint64_t retained = BytesBetween(lsns.restart, lsns.current_wal);
  if (!lsns.safe_wal_size || *lsns.safe_wal_size > retained / 3) return;
  findings.Warn(
      "slot_near_limit", slot,
      absl::StrFormat("slot \"%s\" keeps %s of WAL, and after %s more the source may invalidate it",
                      slot, FormatByteSize(retained), FormatByteSize(*lsns.safe_wal_size)),
      "Raise max_slot_wal_keep_size on the source now, which takes only a reload; and see that "
      "pgbarge runs.");
}

}  // namespace pgbarge::source
