// Queries about a source's replication slots and WAL LSNs.
#ifndef PGBARGE_LIB_SOURCE_SLOTS_H_
#define PGBARGE_LIB_SOURCE_SLOTS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "proto_decode/lsn.h"

namespace pgbarge::source {

// The hint of every error which says that the target has missed changes.
inline constexpr absl::string_view kStartOver =
    "Run pgbarge drop, and start again with an empty target.";

// The remedy where the target is still the right database.
inline constexpr absl::string_view kResync =
    "Run pgbarge resync, which takes a new slot and writes only the rows that differ. Or run "
    "pgbarge drop, and start again with an empty target.";

struct Slot {
  std::string plugin;  // Empty for a physical slot.
  bool in_this_database = false;
  bool temporary = false;
  bool two_phase = false;
  bool failover = false;
  bool invalidated = false;
  std::string invalidation_reason;  // From PostgreSQL 17.
  int active_pid = 0;
  Lsn confirmed;  // confirmed_flush_lsn. It is 0/0 while the slot is being created.
};

absl::StatusOr<std::optional<Slot>> FindSlot(pg::Connection& connection, const std::string& name);

// Refuses if the slot can no longer deliver all that follows `position`.
absl::Status CheckNoGap(const std::string& name, const Slot& slot, Lsn position);

// The session tag (pg/sessions.h) of the sessions that read a slot.
inline std::string ReaderTag(const std::string& name) { return "pgbarge reader " + name; }

// The query of CurrentWalLsn(). The insert LSN covers asynchronous commits, but decoding sees only
// flushed WAL, and an unfinished page may stay unflushed for long. Taking a transaction ID makes
// the statement write a commit record, which the WAL writer then flushes; read-only sessions may do
// that too.
inline constexpr const char* kCurrentWalLsnSql = R"(
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE (
        SELECT CASE WHEN inserted <= pg_current_wal_flush_lsn() THEN inserted
                    WHEN pg_current_xact_id() IS NOT NULL THEN inserted END
        FROM pg_current_wal_insert_lsn() inserted) END)";

// Returns an LSN that covers every commit visible now, and that decoding will soon reach even if
// nothing else is written. May spend one transaction ID.
absl::StatusOr<Lsn> CurrentWalLsn(pg::Connection& connection);

// As CurrentWalLsn(), but the WAL is flushed at once, if need be by committing an empty logical
// decoding message with the prefix "pgbarge".
absl::StatusOr<Lsn> FlushedWalLsn(pg::Connection& connection);

// Returns the bytes of WAL between two LSNs, or 0 if `to` comes first.
inline uint64_t BytesBetween(Lsn from, Lsn to) { return to > from ? to.value() - from.value() : 0; }

struct SlotLsns {
  Lsn restart;  // restart_lsn: where decoding starts to read.
  Lsn confirmed;
  Lsn current_wal;  // How far the WAL can be decoded now. This may lie inside a record.
  // Whether its walsender holds changes back until the synchronized_standby_slots have them.
  bool waits_for_standbys = false;
  // How much more WAL may be written before the slot is invalidated. Unset without a limit.
  std::optional<uint64_t> safe_wal_size;
};

// Reads the slot's LSNs. Returns Unavailable if the slot is gone or invalidated.
absl::StatusOr<SlotLsns> ReadSlotLsns(pg::Connection& connection, const std::string& name);

// How much the slot's decoding has spilled or streamed, for transactions that outgrew
// logical_decoding_work_mem. It is a statistic: it may lag, or be reset.
absl::StatusOr<uint64_t> LargeTransactionBytes(pg::Connection& connection, const std::string& name);

}  // namespace pgbarge::source

#endif  // PGBARGE_LIB_SOURCE_SLOTS_H_
