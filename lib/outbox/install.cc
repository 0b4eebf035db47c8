#include "lib/outbox/install.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/outbox/db/formats.h"
#include "lib/outbox/db/round_trip.h"
#include "lib/outbox/db/schema.h"
#include "lib/pg/connection.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::outbox {
namespace {

constexpr int kOldestServerVersion = 140000;

// Entry N leads from format N to the next.
constexpr std::array<const char* (*)(), kFormatVersion> kMigrations = {&Format1, &Format2};

// The same connection may serve an application next, so nothing is set beyond the transaction.
constexpr const char* kBeginSql = R"(
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = '';
    SET LOCAL standard_conforming_strings = on;
    SELECT pg_advisory_xact_lock(1885826917, 0);
    SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'pgbarge_outbox'),
           EXISTS (SELECT FROM pg_tables
                   WHERE schemaname = 'pgbarge_outbox' AND tablename = 'version'))";

// No CASCADE, so that nothing of the user's goes with it.
constexpr const char* kDropSql = R"(
    DROP VIEW pgbarge_outbox.pending;
    DROP TABLE pgbarge_outbox.key_lock;
    DO $$ BEGIN
      EXECUTE (SELECT 'DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') FROM pg_proc
               WHERE pronamespace = 'pgbarge_outbox'::regnamespace);
    END $$;
    DROP TABLE pgbarge_outbox.version, pgbarge_outbox.ring, pgbarge_outbox.event,
        pgbarge_outbox.dedupe, pgbarge_outbox.subscription, pgbarge_outbox.worker,
        pgbarge_outbox.progress, pgbarge_outbox.receipt, pgbarge_outbox.parked, pgbarge_outbox.dead;
    DROP SEQUENCE pgbarge_outbox.event_id;
    DROP SCHEMA pgbarge_outbox)";

// Selects the reasons against uninstalling. The server does not know what a routine's body calls.
constexpr const char* kInUseSql = R"(
    LOCK TABLE pgbarge_outbox.event, pgbarge_outbox.worker, pgbarge_outbox.parked IN SHARE MODE;
    SELECT format('a dispatcher is serving subscription "%s"', subscription)
    FROM pgbarge_outbox.worker WHERE expires > clock_timestamp()
    UNION ALL
    SELECT format('subscription "%s" has events that are not handled', name)
    FROM pgbarge_outbox.subscription
    WHERE EXISTS (SELECT FROM pgbarge_outbox.pending WHERE subscription = name)
       OR EXISTS (SELECT FROM pgbarge_outbox.parked WHERE subscription = name)
       OR EXISTS (SELECT FROM pgbarge_outbox.dead WHERE subscription = name)
    UNION ALL
    (SELECT format('topic "%s" has events and no subscription', topic) FROM pgbarge_outbox.event
     WHERE NOT EXISTS (SELECT FROM pgbarge_outbox.subscription WHERE event.topic LIKE ANY (patterns))
     LIMIT 1)
    UNION ALL
    SELECT format('routine %s uses it', oid::regprocedure) FROM pg_proc
    WHERE pronamespace <> 'pgbarge_outbox'::regnamespace AND prosrc ~* 'pgbarge_outbox')";

// While `sql` waits for a lock, the application's publishers queue behind it. So it gives up soon.
absl::Status RunBriefly(pg::Connection& connection, const std::string& sql) {
  absl::Status status = connection.Run("SET LOCAL lock_timeout = '2s';" + sql);
  if (!pg::LostLockWait(status)) return status;
  return WithHint(status,
                  "An open transaction is using the outbox. Nothing was changed: run the command "
                  "again once that has ended.");
}

absl::StatusOr<pg::Connection> OpenForInstall(const std::string& database,
                                              const std::stop_token& stop) {
  return pg::Connection::OpenBare(
      {.connection_string = database, .allows_pooler = true, .stop = stop});
}

absl::Status Migrate(pg::Connection& connection, const pg::Result& exists) {
  // IF NOT EXISTS would need CREATE on the database even where a DBA has made the schema for us.
  if (!exists.front().Bool(0)) {
    RETURN_IF_ERROR(connection.Run("CREATE SCHEMA pgbarge_outbox"));
  }
  int64_t version = 0;
  if (exists.front().Bool(1)) {
    ASSIGN_OR_RETURN(const pg::Result row, connection.Execute(kVersionSql));
    version = row.front().Int(0);
    if (version <= 0 || version > kFormatVersion) return CheckVersion(version);
  }
  for (; version < kFormatVersion; ++version) {
    RETURN_IF_ERROR(RunBriefly(
        connection, absl::StrCat(kMigrations[version](),
                                 "UPDATE pgbarge_outbox.version SET version = ", version + 1)));
  }
  return absl::OkStatus();
}

absl::Status InstallOrFail(const InstallOptions& options, const std::stop_token& stop) {
  if (options.retention && *options.retention <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the retention must be a positive time, such as 24h");
  }
  ASSIGN_OR_RETURN(pg::Connection connection, OpenForInstall(options.database, stop));
  if (connection.server_version() < kOldestServerVersion) {
    return Refusal(
        absl::StrCat("the server runs PostgreSQL ", connection.Setting("server_version")),
        "The outbox needs PostgreSQL 14 or later.");
  }
  ASSIGN_OR_RETURN(const pg::Result exists, connection.Execute(kBeginSql));
  RETURN_IF_ERROR(Migrate(connection, exists));
  if (options.retention) {
    RETURN_IF_ERROR(connection.Run("UPDATE pgbarge_outbox.ring SET retention = " +
                                   pg::QuoteLiteral(IntervalParameter(*options.retention))));
  }
  return connection.Run("COMMIT");
}

absl::Status UninstallOrFail(const UninstallOptions& options, const std::stop_token& stop) {
  ASSIGN_OR_RETURN(pg::Connection connection, OpenForInstall(options.database, stop));
  ASSIGN_OR_RETURN(const pg::Result exists, connection.Execute(kBeginSql));
  if (!exists.front().Bool(1)) return absl::OkStatus();
  RETURN_IF_ERROR(Migrate(connection, exists));
  RETURN_IF_ERROR(
      RunBriefly(connection, "LOCK TABLE pgbarge_outbox.version, pgbarge_outbox.event"));
  ASSIGN_OR_RETURN(const pg::Result uses, connection.Execute(kInUseSql));
  if (!uses.empty() && !options.force) {
    return Refusal(
        uses.front().Text(0),
        "Nothing was removed. To remove the outbox all the same, with its events, pass --force.");
  }
  RETURN_IF_ERROR(RunBriefly(connection, kDropSql));
  return connection.Run("COMMIT");
}

}  // namespace

absl::Status Install(const InstallOptions& options, const std::stop_token& stop) {
  return Annotate(InstallOrFail(options, stop), "could not install the outbox");
}

absl::Status Uninstall(const UninstallOptions& options, const std::stop_token& stop) {
  return Annotate(UninstallOrFail(options, stop), "could not uninstall the outbox");
}

}  // namespace pgbarge::outbox
