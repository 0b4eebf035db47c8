#include "lib/source/slots.h"

#include "absl/strings/str_format.h"
#include "lib/base/status.h"

namespace pgbarge::source {

absl::StatusOr<std::optional<Slot>> FindSlot(pg::Connection& connection, const std::string& name) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT plugin, database = current_database(), temporary, two_phase, wal_status = 'lost',
             active_pid, coalesce(confirmed_flush_lsn, '0/0'),
             to_jsonb(slot) ->> 'invalidation_reason',
             (to_jsonb(slot) ->> 'failover')::bool
      FROM pg_replication_slots slot WHERE slot_name = $1)",
                                                             {name}));
  if (result.empty()) return std::nullopt;
  const pg::Row row = result.front();
  ASSIGN_OR_RETURN(const Lsn confirmed, Lsn::Parse(row.Text(6)));
  return Slot{.plugin = row.Text(0),
              .in_this_database = row.Bool(1),
              .temporary = row.Bool(2),
              .two_phase = row.Bool(3),
              .failover = row.Bool(8),
              .invalidated = row.Bool(4),
              .invalidation_reason = row.Text(7),
              .active_pid = static_cast<int>(row.Int(5)),
              .confirmed = confirmed};
}

absl::Status CheckNoGap(const std::string& name, const Slot& slot, Lsn position) {
  if (slot.confirmed <= position) return absl::OkStatus();
  return Refusal(
      absl::StrFormat("cannot resume from %s: slot \"%s\" is already at %s, and the changes in "
                      "between are gone",
                      position.ToString(), name, slot.confirmed.ToString()),
      absl::StrCat("The slot was advanced, recreated or read by another consumer, or the target "
                   "was restored from a backup. ",
                   kResync));
}

absl::StatusOr<Lsn> CurrentWalLsn(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(kCurrentWalLsnSql, {}));
  return Lsn::Parse(result.front().Text(0));
}

absl::StatusOr<Lsn> FlushedWalLsn(pg::Connection& connection) {
  if (connection.is_standby()) return CurrentWalLsn(connection);
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT inserted, CASE WHEN inserted > pg_current_wal_flush_lsn() THEN pg_logical_emit_message(true, 'pgbarge', '') END,
             set_config('synchronous_commit', 'local', true)
      FROM pg_current_wal_insert_lsn() inserted)",
                                                             {}));
  return Lsn::Parse(result.front().Text(0));
}

absl::StatusOr<SlotLsns> ReadSlotLsns(pg::Connection& connection, const std::string& name) {
  // Servers before 17 have neither the failover column nor that setting.
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT restart_lsn - '0/0', confirmed_flush_lsn - '0/0',
             CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                  ELSE pg_current_wal_flush_lsn() END - '0/0',
             (to_jsonb(slot) ->> 'failover')::bool AND
                 current_setting('synchronized_standby_slots', true) <> '',
             CASE WHEN safe_wal_size IS NOT NULL THEN greatest(safe_wal_size, 0) END
      FROM pg_replication_slots slot WHERE slot_name = $1 AND restart_lsn IS NOT NULL)",
                                                             {name}));
  if (result.empty()) {
    return absl::UnavailableError("slot \"" + name + "\" was dropped or invalidated");
  }
  const pg::Row row = result.front();
  return SlotLsns{
      .restart = Lsn(row.Int(0)),
      .confirmed = Lsn(row.Int(1)),
      .current_wal = Lsn(row.Int(2)),
      .waits_for_standbys = row.Bool(3),
      .safe_wal_size = row.IsNull(4) ? std::nullopt : std::optional<uint64_t>(row.Int(4))};
}

absl::StatusOr<uint64_t> LargeTransactionBytes(pg::Connection& connection,
                                               const std::string& name) {
  ASSIGN_OR_RETURN(const pg::Result result, connection.Query(R"(
      SELECT spill_bytes + stream_bytes FROM pg_stat_replication_slots WHERE slot_name = $1)",
                                                             {name}));
  return result.empty() ? 0 : result.front().Int(0);
}

}  // namespace pgbarge::source
