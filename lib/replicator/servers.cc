#include "lib/replicator/servers.h"

#include "absl/strings/str_format.h"
#include "lib/apply/applier.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {

absl::StatusOr<pg::Connection> Open(absl::string_view end, const pg::ConnectOptions& options) {
  absl::StatusOr<pg::Connection> connection = Annotate(
      pg::Connection::Open(options), absl::StrCat("could not connect to the ", end,
                                                  options.replication ? " for replication" : ""));
  if (!absl::IsUnavailable(connection.status())) return connection;
  return WithHint(connection.status(),
                  options.replication
                      ? "The role needs REPLICATION (ALTER ROLE ... REPLICATION), and "
                        "max_wal_senders must leave room for one more."
                      : absl::StrFormat("Check that the server is up, and that psql can connect "
                                        "with the string given as --%s.",
                                        end));
}

namespace {

absl::Status CheckWalLevel(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result result, source.Execute("SHOW wal_level"));
  const std::string level = result.front().Text(0);
  if (level == "logical") return absl::OkStatus();
  return Refusal(absl::StrFormat("the source has wal_level = %s, and must have logical", level),
                 "Run ALTER SYSTEM SET wal_level = logical; on the source, and restart it.");
}

// The source's commits would wait for our confirmations.
absl::Status CheckNotSynchronousStandby(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result match, source.Query(R"(
      SELECT FROM regexp_split_to_table(current_setting('synchronous_standby_names'), '["\s,()]+') name
      WHERE name <> '' AND lower(name) IN ('*', lower(current_setting('application_name'))))",
                                                        {}));
  if (match.empty()) return absl::OkStatus();
  return Refusal(
      "the source's synchronous_standby_names matches pgbarge, so its commits would wait for the "
      "target",
      "List only the real standbys in that setting, by name.");
}

// Text inside binary values is in the client encoding too, so both ends must use the same one.
// A round trip through UTF-8 changes or rejects some characters, so it is avoided where it can be.
absl::Status AgreeOnEncoding(pg::Connection& source, pg::Connection& target) {
  const std::string encoding = source.Setting("server_encoding");
  if (encoding == "UTF8" ||
      (encoding != "SQL_ASCII" && encoding != target.Setting("server_encoding"))) {
    return absl::OkStatus();
  }
  const std::string sql = "SET client_encoding = " + pg::QuoteLiteral(encoding);
  RETURN_IF_ERROR(source.Run(sql));
  return target.Run(sql);
}

// Each applied row would be published again, for ever. A physical clone has the source's system
// identifier too, so the start time tells servers apart.
absl::Status CheckDistinct(pg::Connection& source, pg::Connection& target) {
  constexpr const char* kSql = R"(
      SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), oid)
      FROM pg_database WHERE datname = current_database())";
  ASSIGN_OR_RETURN(const pg::Result on_source, source.Query(kSql, {}));
  ASSIGN_OR_RETURN(const pg::Result on_target, target.Query(kSql, {}));
  if (on_source.front().Text(0) != on_target.front().Text(0)) return absl::OkStatus();
  return Refusal("the source and the target are the same database",
                 "Give another database as --target.");
}

// Over a replication connection, which also proves that we may open one.
absl::StatusOr<SourceIdentity> Identify(const Options& options, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection connection, Open("source", {.connection_string = options.source,
                                                              .replication = true,
                                                              .empty_search_path = true,
                                                              .stop = stop}));
  ASSIGN_OR_RETURN(const pg::Result system, connection.Execute("IDENTIFY_SYSTEM"));
  ASSIGN_OR_RETURN(const Lsn end_of_wal, Lsn::Parse(system.front().Text(2)));
  ASSIGN_OR_RETURN(
      const pg::Result database,
      connection.Execute("SELECT oid FROM pg_database WHERE datname = current_database()"));
  return SourceIdentity{.system_id = system.front().Text(0),
                        .database_oid = database.front().ObjectId(0),
                        .end_of_wal = end_of_wal};
}

absl::Status LockSlot(pg::Connection& source, const std::string& slot) {
  // Long enough for the session of a killed predecessor to end. It also bounds our DDL's waits.
  RETURN_IF_ERROR(source.Run("SET lock_timeout = '5s'"));
  absl::Status status =
      source.Query("SELECT pg_advisory_lock(hashtextextended('pgbarge ' || $1, 0))", {slot})
          .status();
  if (pg::SqlState(status) != pg::sqlstate::kLockNotAvailable) return status;
  return WithHint(
      absl::UnavailableError(absl::StrFormat("another pgbarge process is using slot \"%s\"", slot)),
      "Stop that process, or give this replication its own --slot.");
}

}  // namespace

absl::StatusOr<Servers> Connect(const Options& options, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection source, Open("source", {.connection_string = options.source,
                                                          .empty_search_path = true,
                                                          .stop = stop}));
  RETURN_IF_ERROR(CheckWalLevel(source));
  RETURN_IF_ERROR(CheckNotSynchronousStandby(source));
  ASSIGN_OR_RETURN(pg::Connection target,
                   Open("target", {.connection_string = options.target, .stop = stop}));
  RETURN_IF_ERROR(AgreeOnEncoding(source, target));
  RETURN_IF_ERROR(CheckDistinct(source, target));
  RETURN_IF_ERROR(apply::ConfigureApplySession(target));
  RETURN_IF_ERROR(LockSlot(source, options.slot));
  ASSIGN_OR_RETURN(SourceIdentity identity, Identify(options, stop));
  return Servers{std::move(source), std::move(target), std::move(identity)};
}

}  // namespace pgbarge::replicator
