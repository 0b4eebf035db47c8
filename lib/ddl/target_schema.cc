#include "lib/ddl/target_schema.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/catalog/descriptions.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/pg/tokens.h"

namespace pgbarge::ddl {
namespace {

// An object takes with it what depends on it, and what it is an internal part of, as a rule is of
// its view.
constexpr const char* kDependentsSql = R"(
    WITH RECURSIVE reached (catalog, object, part) AS (
        SELECT $1::oid, $2::oid, $3::int
        UNION SELECT next.* FROM reached, LATERAL (
            SELECT classid, objid, objsubid FROM pg_depend
            WHERE refclassid = catalog AND refobjid = object AND part IN (0, refobjsubid)
            UNION ALL SELECT refclassid, refobjid, refobjsubid FROM pg_depend
            WHERE classid = catalog AND objid = object AND objsubid = part AND deptype = 'i') next),
    listed AS (
        SELECT * FROM reached
        WHERE catalog <> 'pg_publication_rel'::regclass AND NOT ($4 AND catalog = 'pg_attrdef'::regclass)
        UNION SELECT 1259, adrelid, adnum FROM reached, LATERAL (
            SELECT * FROM pg_attrdef WHERE $4 AND tableoid = catalog AND oid = object OFFSET 0) d
        UNION SELECT catalog, object, attnum FROM reached, LATERAL (
            SELECT * FROM pg_attribute
            WHERE $4 AND catalog = 1259 AND part = 0 AND attrelid = object AND attnum > 0 OFFSET 0) a)
    SELECT catalog, object, part, type || ' ' || identity,
           (part = 0 OR (catalog, object, 0) NOT IN (TABLE reached)) AND NOT EXISTS (
               SELECT FROM pg_depend
               WHERE classid = catalog AND objid = object AND objsubid = part AND deptype <> 'n'
                 AND (refclassid, refobjid) IN (SELECT r.catalog, r.object FROM reached r) OFFSET 0)
    FROM listed, pg_identify_object(catalog, object, part))";

// The settings that Begin() changes. A statement that runs as an owner makes their values last
// beyond the transaction, so End() sets them for the session.
constexpr auto kSettings =
    std::to_array({"lock_timeout", "lc_monetary", "enable_seqscan", "check_function_bodies",
                   "default_tablespace", "TimeZone"});

constexpr auto kStyles = std::to_array({"DateStyle", "IntervalStyle", "bytea_output", "TimeZone"});

std::string SetConfigSql(absl::string_view name, absl::string_view value, bool is_local) {
  return absl::StrFormat("pg_catalog.set_config('%s', %s, %s)", name, pg::QuoteLiteral(value),
                         is_local ? "true" : "false");
}

// The source's author may have had more rights than the object's owner has. These are the ones
// that `sql` needs for the objects that it names.
std::vector<catalog::Privilege> NeededPrivileges(const std::string& sql, const Json& object) {
  using enum catalog::Privilege::Kind;
  std::vector<catalog::Privilege> needed;
  const std::vector<pg::Token> tokens = pg::Tokenize(sql);
  const auto add_schemas = [&](const std::vector<pg::Token>& words) {
    for (size_t i = 0; i + 1 < words.size(); ++i) {
      const bool is_name =
          words[i].kind == pg::Token::Kind::kWord || words[i].kind == pg::Token::Kind::kQuotedName;
      if (is_name && words[i + 1].Is("."))
        needed.push_back({kSchemaUsage, std::string(words[i].text)});
    }
  };
  add_schemas(tokens);
  for (size_t i = 0; i + 3 < tokens.size(); ++i) {
    if (tokens[i].kind != pg::Token::Kind::kLiteral || !tokens[i + 3].Is("regclass")) continue;
    add_schemas(pg::Tokenize(tokens[i].text.substr(1, tokens[i].text.size() - 2)));
  }
  if (absl::StartsWith(sql, "CREATE EXTENSION")) needed.push_back({kDatabaseCreate});
  if (absl::StartsWith(sql, "CREATE") && object.contains("function")) {
    needed.push_back({kExecute, TextOf(object, "function")});
  }
  if (object.contains("referenced_name") && absl::StrContains(sql, " ADD CONSTRAINT ")) {
    needed.push_back({kReferences, TextOf(object, "referenced_name")});
  }
  return needed;
}

}  // namespace

absl::Status TargetSchema::Begin(absl::string_view lock_timeout, bool keeps_search_path) {
  keeps_search_path_ = keeps_search_path;
  peers_.clear();
  if (restore_sql_.empty()) {
    const auto restoring = [&](const auto& names, bool is_local) -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(
          const pg::Result values,
          target_.Query("SELECT name, current_setting(name) FROM unnest($1::text[]) name",
                        {pg::ArrayLiteral(names)}));
      return "SELECT " +
             absl::StrJoin(Collect(values.rows(),
                                   [&](pg::Row row) {
                                     return SetConfigSql(row.Text(0), row.Text(1), is_local);
                                   }),
                           ", ");
    };
    ASSIGN_OR_RETURN(restore_styles_sql_, restoring(kStyles, /*is_local=*/true));
    ASSIGN_OR_RETURN(restore_sql_, restoring(kSettings, /*is_local=*/false));
  }
  // Records print money as the C locale does.
  return target_.Run(absl::StrCat(
      "SET LOCAL lc_monetary = 'C'; SET LOCAL enable_seqscan = on; SET LOCAL default_tablespace = "
      "'';"
      "SET LOCAL check_function_bodies = off;",
      lock_timeout.empty() ? "" : "SET LOCAL lock_timeout = " + pg::QuoteLiteral(lock_timeout)));
}

absl::Status TargetSchema::End() { return target_.Run("RESET search_path;" + restore_sql_); }

// The statements keep the styles under which the user's expressions are evaluated. Only
// descriptions are printed under fixed ones.
absl::StatusOr<std::vector<Json>> TargetSchema::RunDescriptions(std::vector<pg::Request> requests) {
  std::vector<Json> descriptions;
  if (requests.empty()) return descriptions;
  const auto fixed = Collect(catalog::kDescriptionSettings, [](const auto& setting) {
    return SetConfigSql(setting.first, setting.second, /*is_local=*/true);
  });
  requests.insert(requests.begin(), {"SELECT " + absl::StrJoin(fixed, ", ") +
                                     ", set_config('enable_seqscan', 'off', true)"});
  requests.push_back({restore_styles_sql_ + ", set_config('enable_seqscan', 'on', true)"});
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results, target_.QueryAll(requests));
  for (size_t i = 1; i + 1 < results.size(); ++i) {
    ASSIGN_OR_RETURN(descriptions.emplace_back(),
                     results[i].empty() ? Json() : capture::ParseJson(results[i].front().Text(0)));
  }
  return descriptions;
}

absl::StatusOr<std::vector<Json>> TargetSchema::Find(const std::vector<const Json*>& descriptions) {
  std::map<const catalog::Describer*, std::string> queries;
  return RunDescriptions(Collect(descriptions, [&](const Json* description) {
    const state::ObjectAddress address = AddressOf(*description);
    const catalog::Describer& describer = catalog::DescriberOf(address.catalog, address.sub != 0);
    std::string& sql = queries[&describer];
    if (sql.empty()) sql = describer.Sql(describer.find_sql);
    const char* container = description->contains("schema") ? "schema" : "parent";
    const bool is_other = describer.catalog == 0;
    return pg::Request{
        sql,
        {TextOf(*description, is_other ? "class" : container), TextOf(*description, "name"),
         TextOf(*description, is_other ? "identity" : "arguments")},
        "pgbarge_find_" + describer.name};
  }));
}

absl::StatusOr<Json> TargetSchema::Find(const Json& description) {
  ASSIGN_OR_RETURN(std::vector<Json> found, Find(std::vector{&description}));
  return std::move(found.front());
}

absl::StatusOr<std::vector<Json>> TargetSchema::Describe(
    const std::vector<state::ObjectAddress>& addresses) {
  return RunDescriptions(Collect(addresses, [](const state::ObjectAddress& address) {
    const catalog::Describer& describer = catalog::DescriberOf(address.catalog, address.sub != 0);
    return pg::Request{
        describer.Sql("SELECT $1::oid, $2::oid, $3::int"),
        {absl::StrCat(address.catalog), absl::StrCat(address.oid), absl::StrCat(address.sub)},
        "pgbarge_describe_" + describer.name};
  }));
}

absl::StatusOr<std::vector<Dependent>> TargetSchema::ListDependents(
    const state::ObjectAddress& address, bool with_columns) {
  ASSIGN_OR_RETURN(
      const pg::Result result,
      target_.Query(kDependentsSql, {absl::StrCat(address.catalog), absl::StrCat(address.oid),
                                     absl::StrCat(address.sub), with_columns ? "t" : "f"}));
  return Collect(result.rows(), [](pg::Row row) {
    return Dependent{
        {row.ObjectId(0), row.ObjectId(1), static_cast<int>(row.Int(2))}, row.Text(3), row.Bool(4)};
  });
}

absl::StatusOr<bool> TargetSchema::IsPeer(const std::string& role) {
  if (role.empty()) return true;
  if (const auto known = peers_.find(role); known != peers_.end()) return known->second;
  ASSIGN_OR_RETURN(const pg::Result result, target_.Query(R"(
      SELECT pg_has_role(oid, session_user, 'USAGE') FROM pg_roles WHERE rolname = $1)",
                                                          {role}));
  if (!result.empty()) return peers_[role] = result.front().Bool(0);
  return Refusal(absl::StrFormat("role \"%s\" does not exist on the target", role),
                 absl::StrFormat("Run on the target: CREATE ROLE %s;", pg::QuoteIdentifier(role)));
}

absl::Status TargetSchema::Run(const Statement& statement, const Json& object, const Rights& rights,
                               const std::string& settings) {
  ++statements_;
  std::string sql = KeepArrayCasts(statement.sql) + "\n";
  bool is_as_owner = statement.kind != Statement::Kind::kPlain || rights.is_strict;
  if (is_as_owner) {
    ASSIGN_OR_RETURN(const bool is_peer, Annotate(IsPeer(rights.owner), FullName(object)));
    is_as_owner = !is_peer;
  }
  if (is_as_owner) {
    sql = statement.kind == Statement::Kind::kCreates && !rights.is_strict
              ? catalog::CreateAsOwnerSql(rights.owner, SchemaOf(object), sql)
              : catalog::AsOwnerSql(rights.owner, sql);
    if (!rights.is_strict) {
      sql = catalog::LendingSql(rights.owner, NeededPrivileges(statement.sql, object), sql);
    }
  }
  absl::Status status = target_.Run(absl::StrCat(
      "SET LOCAL search_path = ", keeps_search_path_ ? "DEFAULT;" : "'';", settings, sql));
  if (status.ok() || IsInterruption(status)) return status;
  constexpr size_t kMaxQuote = 1000;
  const absl::Status explained =
      WithDetail(Annotate(status, FullName(object)),
                 "The statement was: " + pg::HideSecrets(statement.sql).substr(0, kMaxQuote));
  const bool lacks_rights = pg::SqlState(status) == pg::sqlstate::kInsufficientPrivilege;
  return WithHint(explained, is_as_owner && lacks_rights
                                 ? catalog::ActAsOwnerHint(rights.owner) +
                                       " If that role lacks a privilege, grant it, or make this "
                                       "change on the target yourself."
                                 : "Remove the cause on the target, or make this change there "
                                   "yourself, and run again.");
}

}  // namespace pgbarge::ddl
