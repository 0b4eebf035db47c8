#include "lib/outbox/install.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/outbox/db/formats.h"
#include "lib/outbox/db/round_trip.h"
#include "lib/outbox/db/schema.h"
#include "lib/pg/connection.h"
#include "lib/pg/quote.h"

namespace pgbarge::outbox {
namespace {

constexpr int kOldestServerVersion = 140000;

// Entry N leads from format N to the next.
constexpr std::array<const char* (*)(), kFormatVersion> kMigrations = {&Format1};

// The same connection may serve an application next, so nothing is set beyond the transaction.
constexpr const char* kBeginSql = R"(
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = '';
    SET LOCAL standard_conforming_strings = on;
    SELECT pg_advisory_xact_lock(1885826917, 0);
    SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'pgbarge_outbox'),
           EXISTS (SELECT FROM pg_tables
                   WHERE schemaname = 'pgbarge_outbox' AND tablename = 'version'))";

absl::Status Migrate(pg::Connection& connection) {
  ASSIGN_OR_RETURN(const pg::Result exists, connection.Execute(kBeginSql));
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
    RETURN_IF_ERROR(connection.Run(absl::StrCat(
        kMigrations[version](), "UPDATE pgbarge_outbox.version SET version = ", version + 1)));
  }
  return absl::OkStatus();
}

absl::Status InstallOrFail(const InstallOptions& options, const std::stop_token& stop) {
  if (options.retention && *options.retention <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the retention must be a positive time, such as 24h");
  }
  ASSIGN_OR_RETURN(
      pg::Connection connection,
      pg::Connection::OpenBare(
          {.connection_string = options.database, .allows_pooler = true, .stop = stop}));
  if (connection.server_version() < kOldestServerVersion) {
    return Refusal(
        absl::StrCat("the server runs PostgreSQL ", connection.Setting("server_version")),
        "The outbox needs PostgreSQL 14 or later.");
  }
  RETURN_IF_ERROR(Migrate(connection));
  if (options.retention) {
    RETURN_IF_ERROR(connection.Run("UPDATE pgbarge_outbox.ring SET retention = " +
                                   pg::QuoteLiteral(IntervalParameter(*options.retention))));
  }
  return connection.Run("COMMIT");
}

}  // namespace

absl::Status Install(const InstallOptions& options, const std::stop_token& stop) {
  return Annotate(InstallOrFail(options, stop), "could not install the outbox");
}

}  // namespace pgbarge::outbox
