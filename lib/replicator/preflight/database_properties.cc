#include "lib/replicator/preflight/database_properties.h"

#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Selects for each setting: the role, if any, the name, and a text to compare, which is not shown
// as it may be a secret. A role's setting for this database hides its general one. A read-only
// default is left out: it keeps writes off the source, and is not for the target. The server's own
// lc_monetary counts too where it decides what stored amounts mean, or if $1 is true; en_US has the
// format of C.
constexpr const char* kSettingsSql = R"(
    (SELECT DISTINCT ON (rolname, lower(name)) rolname, name,
            concat_ws(' ', rolname, lower(name), substr(setting, length(name) + 1))
     FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole,
          unnest(setconfig) setting, split_part(setting, '=', 1) name
     WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
       AND (setrole, name) <> (0, 'default_transaction_read_only')
     ORDER BY rolname, lower(name), setdatabase DESC)
    UNION ALL
    SELECT NULL, name, regexp_replace(split_part(reset_val, '.', 1), '^(POSIX|en_US)$', 'C')
    FROM pg_settings WHERE name = 'lc_monetary' AND ($1 OR EXISTS (
        SELECT FROM pg_attribute WHERE atttypid IN ('money'::regtype, '_money'::regtype)
        UNION ALL SELECT FROM pg_type WHERE typbasetype = 'money'::regtype)))";

// Selects the privileges granted on the database. $1 says whether those of its owner count.
// Superusers and pgbarge's own role are left out, as they need none.
constexpr const char* kGrantedSql = R"(
    SELECT rolname, privilege_type
    FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba)))
    LEFT JOIN pg_roles r ON r.oid = grantee
    WHERE datname = current_database() AND ($1 OR grantee <> datdba)
      AND (grantee = 0 OR NOT (rolsuper OR rolname = session_user)))";

// Selects whether each role, and PUBLIC, has each privilege on the database, directly or not.
constexpr const char* kHeldSql = R"(
    SELECT rolname, privilege, has_database_privilege(coalesce(rolname, 'public'), current_database(),
                                                      privilege), quote_ident(current_database())
    FROM (SELECT rolname FROM pg_roles UNION ALL SELECT NULL) roles,
         unnest('{CONNECT,CREATE,TEMPORARY}'::text[]) privilege)";

void CompareSettings(const pg::Result& on_source, const pg::Result& on_target,
                     const std::set<std::string>& target_roles, Findings& findings) {
  const std::set<std::string> present = on_target.Texts(2);
  std::set<std::pair<std::string, std::string>> reported;
  for (const pg::Row row : on_source.rows()) {
    const std::string role = row.Text(0);
    const std::string name = row.Text(1);
    // A role that the target lacks is not one that the application uses there.
    if (present.contains(row.Text(2)) || !target_roles.contains(role) ||
        !reported.emplace(role, name).second) {
      continue;
    }
    findings.Warn(
        "setting_not_carried", name,
        absl::StrFormat("the source sets %s for %s, and the target does not, or to another value",
                        name, role.empty() ? "this database" : "role \"" + role + "\""),
        absl::StrFormat("Repeat it on the target with ALTER %s ... SET; psql's \\drds shows it.",
                        role.empty() ? "DATABASE" : "ROLE"));
  }
}

void ComparePrivileges(const pg::Result& on_source, const pg::Result& on_target,
                       Findings& findings) {
  using Privileges = std::set<std::pair<std::string, std::string>>;  // PUBLIC has no name.
  Privileges granted;
  for (const pg::Row row : on_source.rows()) granted.emplace(row.Text(0), row.Text(1));
  for (const pg::Row row : on_target.rows()) {
    const std::string role = row.Text(0);
    const std::string privilege = row.Text(1);
    const bool is_granted = granted.contains({role, privilege});
    granted.erase({role, privilege});
    if (is_granted == row.Bool(2) || !(is_granted || role.empty())) continue;
    const std::string grantee = role.empty() ? "PUBLIC" : pg::QuoteIdentifier(role);
    findings.Warn("database_privilege_differs", role.empty() ? "PUBLIC" : role,
                  absl::StrFormat("%s has %s on the database only on the %s", grantee, privilege,
                                  is_granted ? "source" : "target"),
                  absl::StrFormat("Run on the target: %s %s ON DATABASE %s %s %s;",
                                  is_granted ? "GRANT" : "REVOKE", privilege, row.Text(3),
                                  is_granted ? "TO" : "FROM", grantee));
  }
  for (const auto& [role, privilege] : granted) {
    findings.Warn(
        "database_privilege_differs", role,
        absl::StrFormat("%s has %s on the source's database, and is no role on the target",
                        pg::QuoteIdentifier(role), privilege),
        "Create that role on the target, and grant it the privilege.");
  }
}

}  // namespace

absl::Status CompareDatabaseProperties(Servers& servers, const state::Replication& replication,
                                       Findings& findings) {
  ASSIGN_OR_RETURN(const std::vector<pg::Result> source,
                   servers.source->QueryAll(
                       {{kSettingsSql, {"f"}}, {kGrantedSql, {replication.no_owner ? "f" : "t"}}}));
  ASSIGN_OR_RETURN(const std::vector<pg::Result> target,
                   servers.target->QueryAll({{kSettingsSql, {"t"}}, {kHeldSql}}));
  CompareSettings(source[0], target[0], target[1].Texts(), findings);
  if (!replication.no_acl) ComparePrivileges(source[1], target[1], findings);
  return absl::OkStatus();
}

}  // namespace pgbarge::replicator
