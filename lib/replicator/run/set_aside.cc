#include "lib/replicator/run/set_aside.h"

#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/connections.h"
#include "lib/state/schema.h"
#include "lib/state/steps.h"

namespace pgbarge::replicator {
namespace {

// Both queries select an object, the statement that sets it aside, and the body of a DO block that
// puts it back under any later name. $1 is the error's message, which names it in any language.
constexpr const char* kPrivilegesSql = R"(
    SELECT format('privileges on table %s', oid::regclass),
           format('GRANT %s ON %s TO CURRENT_USER', lacking, oid::regclass),
           format('BEGIN EXECUTE (SELECT %L || oid::regclass || %L FROM pg_class WHERE oid = %s);
                   EXCEPTION WHEN null_value_not_allowed THEN END',
                  format('REVOKE %s ON ', lacking), format(' FROM %I', current_user), oid)
    FROM pg_class, LATERAL (
        SELECT string_agg(privilege, ', ') AS lacking FROM unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) privilege
        WHERE NOT has_table_privilege(oid, privilege)) needed
    WHERE strpos($1, relname) > 0 AND pg_has_role(relowner, 'USAGE') AND lacking IS NOT NULL
      AND oid IN (SELECT target_table FROM pgbarge.tables WHERE slot = $2))";

// $2 has the constraints that the source has too. Any other is the user's choice for the target.
constexpr const char* kConstraintsSql = R"(
    SELECT 'domain constraint ' || identity, format('ALTER DOMAIN %s DROP CONSTRAINT %I', contypid::regtype, conname),
           format('BEGIN EXECUTE (SELECT ''ALTER DOMAIN '' || oid::regtype || %L || oid::regtype || %L FROM pg_type WHERE oid = %s);
                   EXCEPTION WHEN null_value_not_allowed OR duplicate_object THEN END',
                  format(' ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %1$I ON DOMAIN ', conname, pg_get_constraintdef(c.oid)),
                  format(' IS %L', obj_description(c.oid, 'pg_constraint')), contypid)
    FROM pg_constraint c JOIN pg_type t ON t.oid = contypid, pg_identify_object(c.tableoid, c.oid, 0)
    WHERE NOT convalidated AND strpos($1, conname) > 0 AND strpos($1, typname) > 0
      AND pg_has_role(typowner, 'USAGE') AND identity = ANY ($2))";

}  // namespace

absl::StatusOr<bool> SetAsideCauseOf(const absl::Status& error, const Options& options,
                                     const std::stop_token& stop) {
  const bool is_privilege = pg::SqlState(error) == pg::sqlstate::kInsufficientPrivilege;
  if (!is_privilege && pg::SqlState(error) != pg::sqlstate::kCheckViolation) return false;
  ASSIGN_OR_RETURN(Servers servers, ConnectToBoth(options, stop));
  pg::Connection& target = *servers.target;
  ASSIGN_OR_RETURN(const pg::Result on_source, servers.source->Query(R"(
      SELECT ARRAY(SELECT (pg_identify_object(tableoid, oid, 0)).identity FROM pg_constraint WHERE contypid >= 16384))",
                                                                     {}));
  const std::string message(FirstLine(error));
  ASSIGN_OR_RETURN(const pg::Result obstacles,
                   is_privilege
                       ? target.Query(kPrivilegesSql, {message, options.slot})
                       : target.Query(kConstraintsSql, {message, on_source.front().Text(0)}));
  for (const pg::Row row : obstacles.rows()) {
    RETURN_IF_ERROR(state::InTransaction(target, [&] {
      RETURN_IF_ERROR(target.Run(catalog::kTryReplicaRoleSql + row.Text(1)));
      return state::AddSteps(target, options.slot,
                             {{.stage = state::Stage::kRestore,
                               .object = row.Text(0),
                               .sql = "DO " + pg::QuoteLiteral(row.Text(2)) + ";"}});
    }));
    LOG(WARNING) << "ran on the target, until the cutover or drop undoes it: " << row.Text(1);
  }
  return !obstacles.empty();
}

}  // namespace pgbarge::replicator
