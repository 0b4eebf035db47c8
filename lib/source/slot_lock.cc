#include "lib/source/slot_lock.h"

#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/sessions.h"
#include "lib/source/standby.h"

namespace pgbarge::source {

absl::Status LockSlot(pg::Connection& source, const std::string& slot, pg::SessionId& holder) {
  if (holder.pid != 0) {
    RETURN_IF_ERROR(pg::EndSession(source, holder));
  }
  holder = source.session();
  constexpr const char* kKey = "hashtextextended('pgbarge ' || $1, 0)";
  // The timeout is long enough for the session of a killed predecessor to end.
  absl::Status status =
      source
          .QueryAll({{"SELECT set_config('lock_timeout', '5s', false)"},
                     {absl::StrFormat("SELECT pg_advisory_lock(%s)", kKey), {slot}}})
          .status();
  if (!pg::LostLockWait(status)) return status;
  ASSIGN_OR_RETURN(
      const pg::Result other,
      source.Query("SELECT min(pid) FROM pg_locks WHERE granted AND " + pg::IsAdvisoryLockSql(kKey),
                   {slot}));
  return WithHint(
      absl::UnavailableError(absl::StrFormat("another pgbarge process is using slot \"%s\"", slot)),
      absl::StrFormat("Stop that process, or give this replication its own --slot. If the process "
                      "is gone, run on the source: SELECT pg_terminate_backend(%d);",
                      other.front().Int(0)));
}

absl::StatusOr<std::optional<Slot>> WaitForSlot(pg::Connection& source, const std::string& name,
                                                bool is_ours) {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(5);
  for (bool ends_readers = is_ours;; ends_readers = false) {
    std::optional<Slot> slot;
    RETURN_IF_ERROR(pg::Overlap({&source}, {[&] {
                                              return ends_readers ? pg::EndTaggedSessions(
                                                                        source, ReaderTag(name))
                                                                  : absl::OkStatus();
                                            },
                                            [&] { return Store(FindSlot(source, name), slot); }}));
    if (!slot || slot->active_pid == 0) return slot;
    if (!ends_readers && MonotonicNow() > deadline) {
      ASSIGN_OR_RETURN(
          const std::string reader,
          pg::DescribeSessions(source, absl::StrFormat("ARRAY[%d]", slot->active_pid)));
      return WithHint(absl::UnavailableError(
                          absl::StrFormat("slot \"%s\" is in use by source %s", name, reader)),
                      "Stop its consumer, or give this replication its own --slot.");
    }
    RETURN_IF_ERROR(Sleep(absl::Milliseconds(20), source.stop()));
  }
}

absl::Status CheckSlotKind(const std::string& name, const Slot& slot) {
  const auto unusable = [&](absl::string_view problem) {
    return Refusal(absl::StrFormat("cannot use slot \"%s\": %s", name, problem),
                   "Give another name as --slot.");
  };
  if (slot.plugin != "pgoutput") return unusable("it is not a logical slot that uses pgoutput");
  if (!slot.in_this_database) return unusable("it belongs to another database");
  if (slot.temporary) return unusable("it is temporary");
  if (slot.two_phase) return unusable("it decodes prepared transactions (two_phase)");
  return absl::OkStatus();
}

absl::Status CheckNotInvalidated(const std::string& name, const Slot& slot,
                                 absl::string_view start_over) {
  if (!slot.invalidated) return absl::OkStatus();
  const std::string& reason = slot.invalidation_reason;
  const char* remedy = "Raise max_slot_wal_keep_size. ";
  if (reason == "idle_timeout") remedy = "Raise idle_replication_slot_timeout. ";
  if (reason == "rows_removed") remedy = "Turn on hot_standby_feedback. ";
  return Refusal(absl::StrFormat("slot \"%s\" was invalidated%s, and changes that it held are gone",
                                 name, reason.empty() ? "" : " (" + reason + ")"),
                 absl::StrCat(remedy, start_over));
}

absl::Status CreateSlot(pg::Connection& source, const std::string& name, bool temporary) {
  LOG(INFO) << "creating slot \"" << name << "\", which waits for the source's open transactions";
  ASSIGN_OR_RETURN(const std::jthread helper, HelpStandbyCreateSlot(source));
  // lock_timeout is turned off, as waiting for those transactions blocks nobody else.
  const std::string sql =
      absl::StrFormat(R"(
      SELECT pg_create_logical_replication_slot($1, 'pgoutput', $2%s)
      FROM set_config('lock_timeout', '0', true))",
                      !temporary && HasFailoverSlots(source) ? ", failover => true" : "");
  return Annotate(source.Query(sql, {name, temporary ? "true" : "false"}).status(),
                  absl::StrFormat("could not create slot \"%s\"", name));
}

absl::Status EnableFailover(pg::Connection& source, const std::string& name, const Slot& slot) {
  if (slot.failover || !HasFailoverSlots(source)) return absl::OkStatus();
  pg::ConnectOptions options = source.options();
  options.replication = true;
  ASSIGN_OR_RETURN(pg::Connection walsender, pg::Connection::Open(options));
  return Annotate(
      walsender.Run("ALTER_REPLICATION_SLOT " + pg::QuoteIdentifier(name) + " (FAILOVER)"),
      absl::StrFormat("could not make slot \"%s\" a failover slot", name));
}

absl::Status AdvanceSlot(pg::Connection& source, const std::string& slot, Lsn position) {
  return source.Query("SELECT pg_replication_slot_advance($1, $2)", {slot, position.ToString()})
      .status();
}

}  // namespace pgbarge::source
