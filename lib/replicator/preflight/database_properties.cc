#include "lib/replicator/preflight/database_properties.h"

#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/status.h"
#include "lib/pg/overlap.h"
#include "lib/pg/quote.h"

namespace pgbarge::replicator {
namespace {

// Selects for each setting: the role, if any; the name; a text to compare and the value, which are
// not shown as they may be secrets; and whether it is for this database alone. A role's setting for
// this database hides its general one. A read-only default is left out: it keeps writes off the
// source, and is not for the target. The server's own lc_monetary counts too where it decides what
// stored amounts mean, or if $1 is true; en_US has the format of C.
constexpr const char* kSettingsSql = R"(
    (SELECT DISTINCT ON (rolname, lower(name)) rolname, name,
            concat_ws(' ', rolname, lower(name), substr(setting, length(name) + 1)),
            substr(setting, length(name) + 2), setdatabase <> 0
     FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole,
          unnest(setconfig) setting, split_part(setting, '=', 1) name
     WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
       AND (setrole, name) <> (0, 'default_transaction_read_only')
     ORDER BY rolname, lower(name), setdatabase DESC)
    UNION ALL
    SELECT NULL, name, regexp_replace(split_part(reset_val, '.', 1), '^(POSIX|en_US)$', 'C'), NULL, false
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

// Returns a DO block that gives `subject`, as in "ROLE app", a setting. `ending` follows that. Only
// FROM CURRENT takes a list as it is stored.
std::string SettingSql(const std::string& subject, const std::string& name,
                       const std::string& value, absl::string_view ending = "") {
  const std::string alter = absl::StrCat("ALTER ", subject, " SET ", pg::QuoteIdentifier(name));
  const bool is_list =
      name == "search_path" || name == "temp_tablespaces" || absl::EndsWith(name, "_libraries");
  return "DO " +
         pg::QuoteLiteral(absl::StrCat(
             "BEGIN ",
             is_list ? absl::StrFormat("PERFORM pg_catalog.set_config(%s, %s, true); %s FROM "
                                       "CURRENT; SET LOCAL search_path = '';",
                                       pg::QuoteLiteral(name), pg::QuoteLiteral(value), alter)
                     : absl::StrCat(alter, " = ", pg::QuoteLiteral(value), ";"),
             ending, " END")) +
         ";";
}

// A library that the target lacks would keep every session out, and a role would replace pgbarge's.
bool IsSafeToCarry(const std::string& name) {
  return !absl::EndsWith(name, "_libraries") && name != "role";
}

struct Setting {
  Finding difference;
  // Empty unless pgbarge is to carry it: it is for this database, and the target has no other
  // value.
  std::string sql;
  std::string trial_sql;  // The same, but undone.
};

absl::StatusOr<std::vector<Setting>> ListDifferentSettings(Servers& servers,
                                                           const state::Replication& replication) {
  std::vector<Setting> settings;
  ASSIGN_OR_RETURN(const pg::Result on_source, servers.source->Query(kSettingsSql, {"f"}));
  if (on_source.empty()) return settings;
  ASSIGN_OR_RETURN(const auto on_target,
                   servers.target->QueryAll({{kSettingsSql, {"t"}},
                                             {"SELECT rolname FROM pg_roles UNION ALL SELECT ''"},
                                             {"SELECT quote_ident(current_database())"}}));
  const std::set<std::string> present = on_target[0].Texts(2);
  const std::set<std::string> roles = on_target[1].Texts();
  const auto key_of = [](pg::Row row) {
    return std::pair(row.Text(0), absl::AsciiStrToLower(row.Text(1)));
  };
  std::set<std::pair<std::string, std::string>> taken;
  for (const pg::Row row : on_target[0].rows()) {
    if (!row.IsNull(3)) taken.insert(key_of(row));
  }
  std::set<std::pair<std::string, std::string>> reported;
  for (const pg::Row row : on_source.rows()) {
    const std::string role = row.Text(0);
    const std::string name = row.Text(1);
    // A role that the target lacks is not one that the application uses there.
    if (present.contains(row.Text(2)) || !roles.contains(role) ||
        !reported.insert(key_of(row)).second)
      continue;
    Setting& setting = settings.emplace_back();
    setting.difference = {
        .severity = Severity::kWarning,
        .name = "setting_not_carried",
        .object = name,
        .message = absl::StrFormat(
            "the source sets %s for %s, and the target does not, or to another value", name,
            role.empty() ? "this database" : "role \"" + role + "\""),
        .fix = absl::StrFormat(
            "Repeat it on the target with ALTER %s ... SET; psql's \\drds shows it.",
            role.empty() ? "DATABASE" : "ROLE")};
    if (!replication.is_of_database() || !row.Bool(4) || taken.contains(key_of(row)) ||
        !IsSafeToCarry(name))
      continue;
    const std::string subject =
        absl::StrCat(role.empty() ? "" : "ROLE " + pg::QuoteIdentifier(role) + " IN ", "DATABASE ",
                     on_target[2].front().Text(0));
    setting.sql = SettingSql(subject, name, row.Text(3));
    setting.trial_sql = SettingSql(subject, name, row.Text(3),
                                   "RAISE SQLSTATE 'PB000'; EXCEPTION WHEN SQLSTATE 'PB000' THEN");
  }
  return settings;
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
  std::vector<Setting> settings;
  pg::Result granted;
  pg::Result held;
  RETURN_IF_ERROR(pg::Overlap(
      servers.Reached(),
      {[&] { return Store(ListDifferentSettings(servers, replication), settings); },
       [&] {
         return Store(servers.source->Query(kGrantedSql, {replication.no_owner ? "f" : "t"}),
                      granted);
       },
       [&] { return Store(servers.target->Query(kHeldSql, {}), held); }}));
  for (const Setting& setting : settings) {
    absl::Status tried =
        setting.sql.empty() ? absl::OkStatus() : servers.target->Run(setting.trial_sql);
    if (IsInterruption(tried)) return tried;
    if (setting.sql.empty() || !tried.ok()) findings.Add(setting.difference);
  }
  if (!replication.no_acl) ComparePrivileges(granted, held, findings);
  return absl::OkStatus();
}

absl::StatusOr<bool> CarrySettings(Servers& servers, const state::Replication& replication,
                                   absl::FunctionRef<bool(const Finding&)> is_wanted) {
  ASSIGN_OR_RETURN(const std::vector<Setting> settings,
                   ListDifferentSettings(servers, replication));
  std::vector<std::string> carried;
  for (const Setting& setting : settings) {
    if (setting.sql.empty() || !is_wanted(setting.difference)) continue;
    // CompareDatabaseProperties() reports the failures. Their messages could quote a secret.
    const absl::Status status = servers.target->Run(setting.sql);
    if (IsInterruption(status)) return status;
    if (status.ok()) carried.push_back(setting.difference.object);
  }
  LOG_IF(INFO, !carried.empty()) << "gave the target's database these settings: "
                                 << ListSome(carried);
  return !carried.empty();
}

absl::StatusOr<std::string> RoleSettingsSql(pg::Connection& source,
                                            const std::set<std::string>& roles) {
  ASSIGN_OR_RETURN(const pg::Result settings, source.Query(R"(
      SELECT rolname, name, substr(setting, length(name) + 2)
      FROM pg_db_role_setting JOIN pg_roles r ON r.oid = setrole,
           unnest(setconfig) setting, split_part(setting, '=', 1) name
      WHERE setdatabase = 0 AND rolname = ANY ($1))",
                                                           {pg::ArrayLiteral(roles)}));
  std::string sql;
  for (const pg::Row row : settings.rows()) {
    sql += SettingSql("ROLE " + pg::QuoteIdentifier(row.Text(0)), row.Text(1), row.Text(2),
                      "EXCEPTION WHEN OTHERS THEN");
  }
  return sql;
}

}  // namespace pgbarge::replicator
