// Connecting to the two ends, and keeping other processes off them.
#ifndef PGBARGE_LIB_REPLICATOR_PREFLIGHT_CONNECTIONS_H_
#define PGBARGE_LIB_REPLICATOR_PREFLIGHT_CONNECTIONS_H_

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "lib/pg/connection.h"
#include "lib/replicator/replicator.h"
#include "lib/source/slots.h"
#include "lib/source/system_identity.h"
#include "lib/state/replication.h"

namespace pgbarge::replicator {

// Each error tells what to check.
struct Servers {
  absl::StatusOr<pg::Connection> source;
  absl::StatusOr<pg::Connection> target;
  absl::StatusOr<source::SystemIdentity>
      identity;  // Proves that we may open a replication connection.

  // The source's own, or "C" if the target lacks that locale. It decides what an amount of money
  // means, and not only how it is written.
  std::string lc_monetary = "C";
  // SET statements for the source's own DateStyle, IntervalStyle and bytea_output, where they are
  // not those of pg::Connection. They do not change how the text of such a connection is read.
  std::string styles_sql;
};

// Statements, each with its semicolon, for the sessions on both ends that exchange or compare
// values.
std::string MoneySettingSql(const Servers& servers);
// Likewise for the target's sessions that evaluate the user's constraints, defaults and indexes, so
// that those mean what they do on the source.
std::string ExpressionSettingsSql(const Servers& servers);

pg::ConnectOptions SourceOptions(const Options& options, const std::stop_token& stop);
pg::ConnectOptions TargetOptions(const Options& options, const std::stop_token& stop);

absl::StatusOr<pg::Connection> ConnectToTarget(const Options& options, const std::stop_token& stop);
// Changes nothing. Leaves out the target unless `with_target`.
Servers Connect(const Options& options, const std::stop_token& stop, bool with_target = true);
// The same, and an error unless both ends were reached.
absl::StatusOr<Servers> ConnectToBoth(const Options& options, const std::stop_token& stop);

// For a message.
std::string NoReplication(const std::string& slot);

// The mark (pg/sessions.h) of the target's session that applies a source database's slot.
std::string WriterTag(const std::string& system_id, Oid database, const std::string& slot);

inline std::string WriterTag(const state::Replication& replication) {
  return WriterTag(replication.source_system_id, replication.source_database_oid, replication.slot);
}
// Whether another process applies or copies it.
absl::StatusOr<bool> IsRunning(pg::Connection& target, const state::Replication& replication);

// Makes this the only process that works on the slot, for as long as the source connection lasts,
// and ends what a predecessor has left running on the target. Unavailable if another one is at it.
// `holder` is this process's last session to try that, which may linger; it is updated.
absl::Status TakeOver(Servers& servers, const std::string& slot, pg::SessionId& holder);

// The encoding in which values are to travel. Until then the connections speak that of the options.
std::string EncodingOfValues(const Servers& servers);
absl::StatusOr<std::string> InEncodingOfValues(Servers& servers, const std::string& text);
absl::Status UseEncoding(Servers& servers, const std::string& encoding);

}  // namespace pgbarge::replicator

#endif  // PGBARGE_LIB_REPLICATOR_PREFLIGHT_CONNECTIONS_H_
