#include "lib/replicator/cutover/fence.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Selects the tables to fence: those that $1 and $2 name, with their row filters in $3; their
// partitions; and the partitioned tables that have only such partitions without a filter, so that a
// new partition takes no rows through its parent. A statement trigger does not fire for rows that
// come through a parent, which may also have children that are not replicated.
constexpr const char* kTablesSql = R"(
    WITH RECURSIVE replicated (oid, filter) AS (
        SELECT c.oid, filter
        FROM ROWS FROM (unnest($1::name[]), unnest($2::name[]), unnest($3::text[]))
            wanted (schema, name, filter)
        JOIN pg_namespace n ON nspname = schema
        JOIN pg_class c ON relnamespace = n.oid AND relname = name
        UNION
        SELECT c.oid, filter FROM replicated JOIN pg_inherits ON inhparent = replicated.oid
        JOIN pg_class c ON c.oid = inhrelid AND relispartition),
    parents (oid) AS (SELECT DISTINCT relid::oid FROM replicated, pg_partition_ancestors(oid)),
    fenced AS (
        TABLE replicated
        UNION
        SELECT oid, '' FROM parents WHERE NOT EXISTS (
            SELECT FROM pg_partition_tree(oid)
            WHERE isleaf AND relid NOT IN (SELECT oid FROM replicated WHERE filter = '')))
    SELECT oid::regclass, relkind = 'r' AND (filter <> '' OR oid IN (SELECT inhrelid FROM pg_inherits)),
           has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'TRIGGER')
               AND has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE'),
           fence.statements, fence.rows, fence.triggers, filter,
           (SELECT min(subname::text) FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid
            WHERE subenabled AND srrelid = c.oid),
           CASE WHEN pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE') THEN (
               SELECT string_agg(privilege, ', ') FROM unnest('{TRIGGER,UPDATE}'::text[]) privilege
               WHERE NOT has_table_privilege(c.oid, privilege)) END
    FROM fenced JOIN pg_class c USING (oid), LATERAL (
        SELECT bool_or(tgenabled = 'O' AND tgname = 'pgbarge_fence') AS statements,
               bool_or(tgenabled = 'O' AND tgname = 'pgbarge_fence_rows') AS rows,
               string_agg(format('DROP TRIGGER %I ON %s;', tgname, tgrelid::regclass), '') AS triggers
        FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid::regproc::text ~ '^pgbarge_fence\.') fence
    WHERE relkind IN ('r', 'p') ORDER BY oid)";

// Selects what keeps the role from creating the function, if anything. Another role's schema would
// let that role replace it. An event trigger could write rows after the last LSN was read.
constexpr const char* kObstacleSql = R"(
    SELECT CASE
        WHEN pg_is_in_recovery() THEN 'it is a standby'
        WHEN owner IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')
        THEN format('role %I lacks CREATE on the database', current_user)
        WHEN NOT pg_has_role(owner, 'USAGE')
        THEN format('schema pgbarge_fence belongs to role %s', owner::regrole)
        ELSE (SELECT format('event trigger %I would fire%s', evtname, CASE evtenabled WHEN 'O'
                            THEN ', as the role may not set session_replication_role' END)
              FROM pg_event_trigger
              WHERE evtevent IN ('ddl_command_start', 'ddl_command_end')
                AND evtfoid::regproc::text !~ '^pgbarge_capture[.]'
                AND evtenabled IN ('A', CASE current_setting('session_replication_role')
                                        WHEN 'replica' THEN 'R' ELSE 'O' END::"char")
                AND coalesce(evttags && '{CREATE SCHEMA,CREATE FUNCTION,ALTER FUNCTION,CREATE TRIGGER,GRANT,REVOKE}',
                             true) LIMIT 1) END,
        owner IS NOT NULL
    FROM (SELECT (SELECT nspowner FROM pg_namespace WHERE nspname = 'pgbarge_fence')) fence (owner))";

// Selects whether the database is read-only by default for all roles, and the SQL that would make
// it so. This session's own default may come from its role or its connection string.
constexpr const char* kReadOnlySql = R"(
    SELECT setting::bool AND source IN ('database', 'global', 'configuration file', 'command line')
        OR EXISTS (
            SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase,
                        unnest(setconfig) config
            WHERE datname = current_database() AND setrole = 0
              AND config ~* '^default_transaction_read_only=(on|t|y|1)'),
        format('ALTER DATABASE %1$I SET default_transaction_read_only = on; '
               'SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %1$L '
               'AND application_name <> %2$L AND pid <> pg_backend_pid();',
               current_database(), current_setting('application_name'))
    FROM pg_settings WHERE name = 'default_transaction_read_only')";

// Finds who can still write to a read-only database. A read-only default does not bind a session
// that is older than it, or a role with a default of its own. A standby cannot see the sessions of
// its primary.
constexpr const char* kUnboundSql = R"(
    SELECT DISTINCT 'source_may_be_written', usename::text,
           format('role %I has a session on the source, which can write if it is older than the '
                  'read-only setting', usename),
           'End such sessions with pg_terminate_backend().'
    FROM pg_stat_activity
    WHERE datname = current_database() AND usename IS NOT NULL AND NOT pg_is_in_recovery()
      AND application_name <> current_setting('application_name')
      AND pid NOT IN (SELECT pid FROM pg_stat_replication)
    UNION ALL
    SELECT 'source_may_be_written', rolname,
           format('role %I turns default_transaction_read_only off on the source', rolname),
           'Take that back with ALTER ROLE ... RESET.'
    FROM pg_db_role_setting JOIN pg_roles r ON r.oid = setrole, unnest(setconfig) config
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND rolname <> session_user AND config ~* '^default_transaction_read_only=(of|f|n|0)')";

// Creates the trigger function that rejects writes. A trigger's argument is a row filter: rows
// outside it were not replicated, and stay writable. Drivers take this SQLSTATE as a sign to look
// for another server.
constexpr const char* kFunctionSql = R"(
    CREATE OR REPLACE FUNCTION pgbarge_fence.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE has_moved bool := TG_NARGS = 0;
    BEGIN
        IF NOT has_moved THEN
            EXECUTE format('SELECT EXISTS (SELECT FROM (SELECT ($1).* WHERE $3 <> ''INSERT'' UNION ALL
                                                        SELECT ($2).* WHERE $3 <> ''DELETE'') t WHERE %s)',
                           TG_ARGV[0]) INTO has_moved USING OLD, NEW, TG_OP;
        END IF;
        IF NOT has_moved THEN RETURN NULL; END IF;
        RAISE 'cannot write to table %.%: pgbarge cutover has moved it to another database',
              TG_TABLE_SCHEMA, TG_TABLE_NAME
        USING ERRCODE = 'read_only_sql_transaction',
              HINT = 'Connect to the new database. To write here again, and no longer there, run: '
                     'DROP SCHEMA pgbarge_fence CASCADE;';
    END $$;
    ALTER FUNCTION pgbarge_fence.refuse_write() OWNER TO CURRENT_USER;)";

constexpr const char* kTriggerSql =
    "CREATE OR REPLACE TRIGGER %s %s ON %s FOR EACH %s EXECUTE FUNCTION "
    "pgbarge_fence.refuse_write(%s);";

// Drops the fence's function and schema, unless other tables are still fenced or they belong to
// another role.
constexpr const char* kRemoveIfUnusedSql = R"(DO $$ BEGIN
    DROP FUNCTION pgbarge_fence.refuse_write(); DROP SCHEMA pgbarge_fence;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END $$)";

pg::Request TablesRequest(const std::vector<source::PublishedTable>& tables) {
  return {kTablesSql,
          {pg::ArrayLiteral(Collect(tables, [](const auto& table) { return table.name.schema; })),
           pg::ArrayLiteral(Collect(tables, [](const auto& table) { return table.name.name; })),
           pg::ArrayLiteral(Collect(tables, &source::PublishedTable::row_filter))}};
}

struct Plan {
  std::string obstacle;            // Empty if the role can fence, or need not.
  std::vector<std::string> locks;  // The tables that lack a trigger.
  std::string sql;
  // Gives the role what a table's owner has revoked from itself. `sql` takes that back.
  std::string grant_sql;
  // Subscriptions that write to the tables. The triggers do not stop them.
  std::set<std::string> subscriptions;
};

absl::StatusOr<Plan> PlanFence(pg::Connection& source,
                               const std::vector<source::PublishedTable>& tables, bool may_grant) {
  ASSIGN_OR_RETURN(
      const std::vector<pg::Result> results,
      source.QueryAll({TablesRequest(tables), {catalog::kTryReplicaRoleSql}, {kObstacleSql}}));
  const pg::Row schema = results[2].front();
  Plan plan = {.obstacle = schema.Text(0)};
  std::string revoke_sql;
  for (const pg::Row row : results[0].rows()) {
    const std::string table = row.Text(0);
    const bool needs_row_trigger = row.Bool(1);
    const std::string filter = row.Text(6);
    if (!row.IsNull(7)) plan.subscriptions.insert(row.Text(7));
    if (row.Bool(3) && (row.Bool(4) || !needs_row_trigger)) continue;
    if (!row.Bool(2) && may_grant && !row.IsNull(8)) {
      absl::StrAppendFormat(&plan.grant_sql, "GRANT %s ON %s TO CURRENT_USER;", row.Text(8), table);
      absl::StrAppendFormat(&revoke_sql, "REVOKE %s ON %s FROM CURRENT_USER;", row.Text(8), table);
    } else if (!row.Bool(2) && plan.obstacle.empty()) {
      plan.obstacle = "the role lacks TRIGGER and UPDATE on table " + table;
    }
    plan.locks.push_back("ONLY " + table);
    absl::StrAppendFormat(
        &plan.sql, kTriggerSql, "pgbarge_fence",
        filter.empty() ? "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE" : "BEFORE TRUNCATE", table,
        "STATEMENT", "");
    if (!needs_row_trigger) continue;
    absl::StrAppendFormat(&plan.sql, kTriggerSql, "pgbarge_fence_rows",
                          "AFTER INSERT OR UPDATE OR DELETE", table, "ROW",
                          filter.empty() ? "" : pg::QuoteLiteral(filter));
  }
  if (plan.locks.empty()) return Plan{.subscriptions = plan.subscriptions};
  plan.sql = absl::StrCat(schema.Bool(1) ? "" : "CREATE SCHEMA pgbarge_fence;", kFunctionSql,
                          plan.sql, revoke_sql);
  return plan;
}

}  // namespace

absl::Status CheckCanFence(pg::Connection& source,
                           const std::vector<source::PublishedTable>& tables, bool may_grant,
                           Findings& findings) {
  ASSIGN_OR_RETURN(const Plan plan, PlanFence(source, tables, may_grant));
  for (const std::string& name : plan.subscriptions) {
    findings.Warn(
        "source_may_be_written", name,
        absl::StrFormat("subscription \"%s\" writes to the source's tables, and no fence stops it",
                        name),
        "Disable it there, and create it on the target.");
  }
  if (plan.obstacle.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const std::vector<pg::Result> results,
      source.QueryAll(
          {{"SELECT set_config('default_transaction_read_only', NULL, true)"}, {kReadOnlySql}}));
  if (results[1].front().Bool(0)) return findings.AddRows(Severity::kWarning, source, kUnboundSql);
  findings.Block(
      "source_not_fenced", "source",
      Refusal("nothing would keep later writes from the source, which pgbarge cannot "
              "fence: " +
                  plan.obstacle,
              "Make it read-only, by running on its primary: " + results[1].front().Text(1)));
  return absl::OkStatus();
}

absl::StatusOr<Fence> Fence::Open(const pg::ConnectOptions& source,
                                  const std::vector<source::PublishedTable>& tables) {
  ASSIGN_OR_RETURN(pg::Connection session, pg::Connection::Open(source));
  ASSIGN_OR_RETURN(Plan plan, PlanFence(session, tables, /*may_grant=*/true));
  Fence fence(std::move(session));
  fence.tables_ = source::OidsOf(tables);
  fence.has_triggers_ = plan.obstacle.empty();
  if (!fence.has_triggers_) return fence;
  fence.locks_ = std::move(plan.locks);
  fence.begin_sql_ =
      absl::StrCat("BEGIN; SET LOCAL lock_timeout = '3s';", catalog::kSilenceCaptureSql,
                   catalog::kTryReplicaRoleSql, plan.grant_sql);
  fence.triggers_sql_ = std::move(plan.sql);
  return fence;
}

// The stronger lock is the one that CREATE TRIGGER takes. Alone it needs no transaction ID, which a
// new slot in the same cluster would wait for. Autovacuum gives way to either after a second.
absl::Status Fence::LockIn(const char* mode) {
  if (!has_triggers_) return absl::OkStatus();
  return Annotate(
      session_.Run(absl::StrCat(std::exchange(begin_sql_, ""),
                                locks_.empty() ? ""
                                               : absl::StrCat("LOCK ", absl::StrJoin(locks_, ", "),
                                                              " IN ", mode, " MODE"))),
      "could not lock the source's tables");
}

absl::Status Fence::CreateTriggers() {
  return Annotate(session_.Run(std::exchange(triggers_sql_, "")), "could not fence the source");
}

bool Fence::Covers(const std::vector<source::PublishedTable>& tables) const {
  return absl::c_includes(tables_, source::OidsOf(tables));
}

absl::Status Fence::Commit(const std::string& sql) {
  if (!has_triggers_) return absl::OkStatus();
  return Annotate(session_.Run(absl::StrCat(sql, triggers_sql_, "COMMIT")),
                  "could not fence the source");
}

absl::Status LiftFence(pg::Connection& server, const std::vector<source::PublishedTable>& tables) {
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results, server.QueryAll({TablesRequest(tables)}));
  std::string sql;
  for (const pg::Row row : results[0].rows()) sql += row.Text(5);
  if (sql.empty()) return absl::OkStatus();
  return WithHint(Annotate(server.Run(catalog::kSilenceCaptureSql + sql + kRemoveIfUnusedSql),
                           "could not lift the fence on " + server.options().name),
                  "Run there, as its owner: DROP SCHEMA pgbarge_fence CASCADE;");
}

}  // namespace pgbarge::replicator
