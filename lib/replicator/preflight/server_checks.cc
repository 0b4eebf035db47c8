#include "lib/replicator/preflight/server_checks.h"

#include "absl/strings/str_format.h"
#include "lib/apply/session.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/replicator/preflight/hosted.h"
#include "lib/source/prerequisites.h"

namespace pgbarge::replicator {
namespace {

// Adds the blocker for a replication connection that failed. Hosted servers grant replication in
// their own ways, so this tries to decode and does not read pg_roles.
absl::Status ExplainNoReplicationConnection(pg::Connection& source, const absl::Status& refusal,
                                            Findings& findings) {
  // No slot has that name, and the privilege is checked first.
  const absl::Status attempt = source.Run("SELECT pg_logical_slot_peek_changes('', NULL, NULL)");
  if (pg::SqlState(attempt) != pg::sqlstate::kInsufficientPrivilege) {
    findings.Block("replication_connection", "source", refusal);
    return absl::OkStatus();
  }
  return findings.AddRows(Severity::kBlocker, source, R"(
      SELECT 'missing_privilege', session_user,
             format('role %I may not read the source''s WAL', session_user),
             format('Run on the source: ALTER ROLE %I REPLICATION;', session_user))");
}

absl::Status CheckSource(Servers& servers, Findings& findings) {
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results,
                   servers.slot_server().QueryAll(
                       {{source::kSourceSettingsSql}, {source::kSynchronousStandbySql}}));
  for (const pg::Result& result : results) findings.AddRows(Severity::kBlocker, result);
  if (servers.identity.ok()) return absl::OkStatus();
  return ExplainNoReplicationConnection(servers.slot_server(), servers.identity.status(), findings);
}

absl::Status CheckTarget(Servers& servers, Findings& findings) {
  pg::Connection& target = *servers.target;
  ASSIGN_OR_RETURN(
      const pg::Result facts,
      target.Query("SELECT pg_is_in_recovery(), quote_ident(current_user), " + ServiceSql(), {}));
  servers.target_service = facts.front().Text(2);
  if (facts.front().Bool(0)) {
    // In a failover it may be promoted, or its address may move.
    findings.Block(
        "target_is_standby", "target",
        WithHint(absl::UnavailableError("the target is a standby, and cannot be written"),
                 "Give its primary as --target."));
  }
  absl::Status status = apply::ConfigureApplySession(target);
  if (pg::SqlState(status) != pg::sqlstate::kInsufficientPrivilege) return status;
  const std::string role = facts.front().Text(1);
  findings.Block(
      "missing_privilege", "session_replication_role",
      Refusal(absl::StrFormat("role %s may not set session_replication_role on the target", role),
              target.server_version() < 150000
                  ? "On PostgreSQL 14 only a superuser may. Connect to the target as one."
                  : absl::StrFormat(
                        "Run on the target: GRANT SET ON PARAMETER session_replication_role TO %s;",
                        role)));
  return absl::OkStatus();
}

// Checks that the role can create schema pgbarge, or use the one that is there.
absl::Status CheckCanKeepState(pg::Connection& target, Findings& findings) {
  return findings.AddRows(Severity::kBlocker, target, R"(
      SELECT 'missing_privilege', 'pgbarge',
             format('role %I may not create or write schema "pgbarge" on the target', current_user),
             'Run on the target: ' || format(fix, current_user, current_database())
      FROM (SELECT (SELECT oid FROM pg_namespace WHERE nspname = 'pgbarge') AS schema) found,
           LATERAL (SELECT count(*) AS tables,
                           bool_and(has_table_privilege(oid, privilege)) AS writable
                    FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
                    WHERE relnamespace = schema AND relname IN ('replications', 'progress')) state,
           LATERAL (SELECT CASE
               WHEN schema IS NULL THEN
                   CASE WHEN NOT has_database_privilege(current_database(), 'CREATE')
                   THEN 'GRANT CREATE ON DATABASE %2$I TO %1$I;' END
               WHEN tables = 0 THEN CASE
                   WHEN NOT (has_schema_privilege(schema, 'USAGE')
                       AND has_schema_privilege(schema, 'CREATE'))
                   THEN 'GRANT USAGE, CREATE ON SCHEMA pgbarge TO %1$I;' END
               WHEN NOT (writable AND has_schema_privilege(schema, 'USAGE'))
                   THEN 'GRANT USAGE ON SCHEMA pgbarge TO %1$I; '
                        'GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA pgbarge TO '
                        '%1$I;'
               END AS fix) needed
      WHERE fix IS NOT NULL)");
}

}  // namespace

// A physical clone has the source's system identifier too, so the postmaster's start time tells
// servers apart.
bool AreOneCluster(const pg::Connection& source, const pg::Connection& target) {
  return source.server_started() == target.server_started();
}

absl::Status CheckDistinct(const pg::Connection& source, const pg::Connection& target) {
  if (!AreOneCluster(source, target) || source.database() != target.database()) {
    return absl::OkStatus();
  }
  return Refusal("the source and the target are the same database",
                 "Give another database as --target.");
}

absl::Status CheckServers(Servers& servers, Findings& findings) {
  findings.Block("unreachable", "source", servers.source.status());
  findings.Block("unreachable", "target", servers.target.status());
  std::vector<std::function<absl::Status(Findings&)>> checks;
  if (servers.source.ok()) {
    checks.emplace_back([&](Findings& found) { return CheckSource(servers, found); });
  }
  if (servers.target.ok()) {
    checks.emplace_back([&](Findings& found) { return CheckTarget(servers, found); });
    checks.emplace_back([&](Findings& found) { return CheckCanKeepState(*servers.target, found); });
  }
  RETURN_IF_ERROR(findings.AddFromAll(servers.Reached(), checks));
  if (servers.source.ok() && servers.target.ok()) {
    findings.Block("same_database", "target", CheckDistinct(*servers.source, *servers.target));
  }
  return absl::OkStatus();
}

absl::Status CheckCanCreateSlots(pg::Connection& source, int count, Findings& findings) {
  return findings.AddRows(Severity::kBlocker, source, source::kFreeSlotsSql, {absl::StrCat(count)});
}

}  // namespace pgbarge::replicator
