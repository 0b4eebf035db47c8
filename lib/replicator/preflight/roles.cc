#include "lib/replicator/preflight/roles.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/database_properties.h"

namespace pgbarge::replicator {
namespace {

// Selects the roles that the source's objects depend on. $1 has the kinds of dependency that are
// not copied. Whoever creates an extension on the target owns it and its objects.
constexpr const char* kNeededRolesSql = R"(
    SELECT DISTINCT rolname FROM pg_shdepend JOIN pg_roles r ON r.oid = refobjid
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND refclassid = 'pg_authid'::regclass AND deptype::text <> ALL ($1)
      AND classid <> ALL ('{pg_publication, pg_subscription, pg_extension}'::regclass[])
      AND NOT (deptype = 'o' AND (classid, objid) IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'e'))
      AND CASE WHEN classid = 'pg_largeobject'::regclass THEN true ELSE
          coalesce((pg_identify_object(classid, objid, 0)).identity, '') !~ '^pgbarge(_fence|_capture)?([.]|$)|^"!pgbarge_' END)";

// Selects each role's name, its plain options, and then the attributes that not every role may
// give. The system's roles and those of hosting services are left out. %s is its password's hash.
constexpr const char* kRolesSql = R"(
    SELECT rolname,
           concat_ws(' ', CASE WHEN rolcanlogin THEN 'LOGIN' END, CASE WHEN NOT rolinherit THEN 'NOINHERIT' END,
                     CASE WHEN rolcreaterole THEN 'CREATEROLE' END, 'CONNECTION LIMIT ' || rolconnlimit,
                     'VALID UNTIL ' || quote_literal(rolvaliduntil), 'PASSWORD ' || quote_literal(%s)),
           rolsuper, rolreplication, rolbypassrls, rolcreatedb, rolcanlogin,
           shobj_description(oid, 'pg_authid')
    FROM pg_roles r
    WHERE rolname !~ '^(pg_|rds_|rds(repl)?admin$|rdstopmgr$|cloudsql|alloydb|azure_|azuresu$)' ORDER BY 1)";

// Selects the role's name, and which attributes it may give, in the columns that they have in
// kRolesSql.
constexpr const char* kOwnRightsSql = R"(
    SELECT NULL, rolname, rolsuper, rolsuper OR is_16 AND rolreplication,
           rolsuper OR is_16 AND rolbypassrls, rolsuper OR rolcreatedb OR NOT is_16
    FROM pg_roles, LATERAL (SELECT current_setting('server_version_num')::int >= 160000 AS is_16) version
    WHERE rolname = current_user)";

// The options INHERIT and SET are from PostgreSQL 16.
constexpr const char* kMembershipsSql = R"(
    SELECT pg_get_userbyid(roleid), pg_get_userbyid(member), bool_or(admin_option),
           bool_or((to_jsonb(m) ->> 'inherit_option')::bool), bool_or((to_jsonb(m) ->> 'set_option')::bool),
           pg_get_userbyid(member) = current_user
    FROM pg_auth_members m GROUP BY 1, 2 ORDER BY 1, 2)";

std::string CreateRoleSql(pg::Row role, pg::Row rights, Findings& findings) {
  const std::string name = pg::QuoteIdentifier(role.Text(0));
  std::string sql = absl::StrCat("CREATE ROLE ", name, " ", role.Text(1));
  int column = 2;
  for (const char* attribute : {"SUPERUSER", "REPLICATION", "BYPASSRLS", "CREATEDB"}) {
    if (role.Bool(column) && rights.Bool(column)) {
      absl::StrAppend(&sql, " ", attribute);
    } else if (role.Bool(column)) {
      findings.Warn(
          "role_differs", role.Text(0),
          absl::StrFormat("role %s is created without %s, which this role may not give", name,
                          attribute),
          absl::StrFormat(
              "If it needs that, have an administrator run on the target: ALTER ROLE %s %s;", name,
              attribute));
    }
    ++column;
  }
  if (!role.IsNull(7))
    absl::StrAppend(&sql, "; COMMENT ON ROLE ", name, " IS ", pg::QuoteLiteral(role.Text(7)));
  return sql + ";";
}

std::string GrantRoleSql(pg::Row membership, const std::string& member, bool with_admin,
                         int target_version) {
  const std::string grant = absl::StrCat("GRANT ", pg::QuoteIdentifier(membership.Text(0)), " TO ",
                                         pg::QuoteIdentifier(member));
  if (membership.IsNull(3) || target_version < 160000) {
    const bool gives_rights = membership.IsNull(3) || membership.Bool(3) || membership.Bool(4);
    return gives_rights ? grant + (with_admin ? " WITH ADMIN OPTION;" : ";") : "";
  }
  return absl::StrFormat("%s WITH %sINHERIT %s, SET %s;", grant, with_admin ? "ADMIN true, " : "",
                         membership.Bool(3) ? "true" : "false",
                         membership.Bool(4) ? "true" : "false");
}

absl::Status PlanMemberships(Servers& servers, const std::set<std::string>& present,
                             const std::string& own_role, RolePlan& plan, Findings& findings) {
  ASSIGN_OR_RETURN(const pg::Result wanted, servers.source->Query(kMembershipsSql, {}));
  ASSIGN_OR_RETURN(const pg::Result held, servers.target->Query(kMembershipsSql, {}));
  const auto granted =
      CollectSet(held.rows(), [](pg::Row row) { return std::pair(row.Text(0), row.Text(1)); });
  const auto will_exist = [&](const std::string& role) {
    return present.contains(role) || plan.names.contains(role);
  };
  const int version = servers.target->server_version();
  for (const pg::Row row : wanted.rows()) {
    const std::string role = row.Text(0);
    const std::string member = row.Text(1);
    // pgbarge needs on the target the rights that it has on the source.
    if (row.Bool(5) && member != own_role && plan.names.contains(role))
      plan.sql += GrantRoleSql(row, own_role, false, version);
    if (!will_exist(role) || !will_exist(member) || granted.contains({role, member})) continue;
    const std::string grant = GrantRoleSql(row, member, row.Bool(2) && member != own_role, version);
    if (plan.names.contains(role) || plan.names.contains(member)) {
      plan.sql += grant;
    } else if (!grant.empty() && !row.Bool(5)) {
      findings.Warn("role_differs", member,
                    absl::StrFormat("role \"%s\" is a member of \"%s\" only on the source; both "
                                    "exist on the target, and are left as they are",
                                    member, role),
                    "If it is meant to be one, run on the target: " + grant);
    }
  }
  return absl::OkStatus();
}

absl::Status RunRolePlan(pg::Connection& target, const RolePlan& plan, const char* end) {
  absl::Status status =
      target.Run(absl::StrCat("BEGIN; SET LOCAL search_path = '';", plan.sql, end));
  if (status.ok() || !pg::LeavesConnectionUsable(status)) return status;
  RETURN_IF_ERROR(target.RollBack());
  return WithHint(Annotate(status, "could not create the source's roles on the target"),
                  "The role needs CREATEROLE there and, from PostgreSQL 16, the ADMIN option on "
                  "the roles that new ones join. Or create them yourself.");
}

}  // namespace

absl::StatusOr<RolePlan> PlanRoles(Servers& servers, Findings& findings) {
  pg::Connection& source = *servers.source;
  ASSIGN_OR_RETURN(const pg::Result may,
                   source.Query("SELECT has_table_privilege('pg_authid', 'SELECT')", {}));
  const bool has_passwords = may.front().Bool(0);
  ASSIGN_OR_RETURN(
      const pg::Result roles,
      source.Query(
          absl::StrFormat(kRolesSql, has_passwords
                                         ? "(SELECT rolpassword FROM pg_authid WHERE oid = r.oid)"
                                         : "NULL::text"),
          {}));
  ASSIGN_OR_RETURN(const auto on_target,
                   servers.target->QueryAll({{"SELECT rolname FROM pg_roles"}, {kOwnRightsSql}}));
  const std::set<std::string> present = on_target[0].Texts();
  RolePlan plan;
  std::vector<std::string> logins;
  for (const pg::Row role : roles.rows()) {
    if (present.contains(role.Text(0))) continue;
    plan.names.insert(role.Text(0));
    plan.sql += CreateRoleSql(role, on_target[1].front(), findings);
    if (role.Bool(6)) logins.push_back(role.Text(0));
  }
  if (!has_passwords && !logins.empty()) {
    findings.Warn("role_differs", "passwords",
                  "these roles are created without a password, as this role may not read pg_authid "
                  "on the source: " +
                      ListSome(logins),
                  "Give them one on the target before the cutover, with psql's \\password.");
  }
  RETURN_IF_ERROR(PlanMemberships(servers, present, on_target[1].front().Text(1), plan, findings));
  ASSIGN_OR_RETURN(const std::string settings, RoleSettingsSql(source, plan.names));
  plan.sql += settings;
  return plan;
}

absl::Status CreateRoles(Servers& servers) {
  Findings findings;
  ASSIGN_OR_RETURN(const RolePlan plan, PlanRoles(servers, findings));
  if (plan.names.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(RunRolePlan(*servers.target, plan, "COMMIT"));
  LOG(INFO) << "created roles on the target: " << ListSome({plan.names.begin(), plan.names.end()});
  WarningLog().Log(findings);
  return absl::OkStatus();
}

absl::Status CheckRoles(Servers& servers, const state::Replication& replication,
                        Findings& findings) {
  RolePlan plan;
  if (replication.roles) {
    ASSIGN_OR_RETURN(plan, PlanRoles(servers, findings));
    absl::Status tried = RunRolePlan(*servers.target, plan, "ROLLBACK");
    if (IsInterruption(tried)) return tried;
    findings.Block("roles_rejected", "roles", tried);
  }
  const std::vector<std::string> not_copied = {replication.no_owner ? "o" : "",
                                               replication.no_acl ? "a" : "", "i"};
  ASSIGN_OR_RETURN(const pg::Result needed,
                   servers.source->Query(kNeededRolesSql, {pg::ArrayLiteral(not_copied)}));
  std::set<std::string> missing = needed.Texts();
  std::erase_if(missing, [&](const std::string& role) { return plan.names.contains(role); });
  return findings.AddRows(Severity::kBlocker, *servers.target, R"(
      SELECT 'role_missing', name,
             format('role "%s" owns or may use objects on the source, but does not exist on the target', name),
             format('Run on the target: CREATE ROLE %I; or pass --roles; or pass --no-owner and --no-acl.', name)
      FROM unnest($1::name[]) name WHERE name NOT IN (SELECT rolname FROM pg_roles))",
                          {pg::ArrayLiteral(missing)});
}

}  // namespace pgbarge::replicator
