// Connects to the source and the target, and keeps other pgbarge processes from working on the same
// slot.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_CONNECTIONS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_CONNECTIONS_H_

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/replicator/replicator.h"
#include "lib/source/slots.h"
#include "lib/source/system_identity.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

// The connections to both servers. One that failed holds an error with a hint on what to check.
struct Servers {
  // The connections that are open, for pg::Overlap().
  std::vector<pg::Connection*> Reached();

  // The server that has the slot.
  pg::Connection& slot_server() { return standby ? *standby : *source; }

  // With --primary, `source` is the primary, whose catalog is never behind, and which takes DDL.
  absl::StatusOr<pg::Connection> source;
  std::optional<pg::Connection> standby;
  absl::StatusOr<pg::Connection> target;
  absl::StatusOr<source::SystemIdentity>
      identity;  // From a replication connection, so it proves that the role may open one.

  // The source's lc_monetary, or "C" if the target lacks that locale. It decides what an amount of
  // money means, and not only how it is written.
  std::string lc_monetary = "C";
  // SET statements for the source's own DateStyle, IntervalStyle and bytea_output, where they are
  // not those of pg::Connection. They do not change how the text of such a connection is read.
  std::string styles_sql;
  // The administrators' role of each server's hosting service (hosted.h), or "".
  std::string source_service;
  std::string target_service;
};

// Returns the SET statement for lc_monetary, with its semicolon, or "". It is for the sessions on
// both ends that exchange or compare values.
std::string MoneySettingSql(const Servers& servers);
// Returns the SET statements for the target's sessions that evaluate the user's constraints,
// defaults and indexes, so that those mean what they do on the source.
std::string ExpressionSettingsSql(const Servers& servers);

// For the server that has the slot, from which rows are read.
pg::ConnectOptions SourceOptions(const Options& options, const std::stop_token& stop);
pg::ConnectOptions TargetOptions(const Options& options, const std::stop_token& stop);

absl::StatusOr<pg::Connection> ConnectToTarget(const Options& options, const std::stop_token& stop);
// Connects to the source, and to the target if `with_target`. Changes nothing on either.
Servers Connect(const Options& options, const std::stop_token& stop, bool with_target = true);
// Calls Connect(), and returns an error unless both servers were reached.
absl::StatusOr<Servers> ConnectToBoth(const Options& options, const std::stop_token& stop);

// Returns the message that the target has no replication of `slot`.
std::string NoReplication(const std::string& slot);

// The session tag (pg/sessions.h) of the target's session that applies a source database's slot.
std::string WriterTag(const std::string& system_id, Oid database, const std::string& slot);

inline std::string WriterTag(const state::Replication& replication) {
  return WriterTag(replication.source_system_id, replication.source_database_oid, replication.slot);
}
// The session tag of the target's session that a process keeps while it waits to reconnect.
inline std::string ReconnectingTag(const std::string& slot) {
  return "pgbarge reconnecting " + slot;
}

// Whether a process is applying or copying `replication`.
absl::StatusOr<bool> IsRunning(pg::Connection& target, const state::Replication& replication);

// Makes this the only process that works on the slot, for as long as the source connection lasts,
// and ends what a predecessor has left running on the target. Returns Unavailable if another
// process has the slot. `holder` is as for source::LockSlot().
absl::Status TakeOver(Servers& servers, const std::string& slot, pg::SessionId& holder);

// Returns the encoding in which row values are to be transferred. Until UseEncoding() is called,
// the connections keep the client_encoding that they were opened with.
std::string EncodingOfValues(const Servers& servers);
// Converts `text` to EncodingOfValues().
absl::StatusOr<std::string> InEncodingOfValues(Servers& servers, const std::string& text);
// Sets client_encoding on both connections.
absl::Status UseEncoding(Servers& servers, const std::string& encoding);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_CONNECTIONS_H_
