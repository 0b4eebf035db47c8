#include "lib/capture/capture.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "glog/logging.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/capture/install_sql.h"
#include "lib/catalog/patterns.h"
#include "lib/pg/quote.h"
#include "lib/source/publication_ddl.h"

namespace pgbarge::capture {
namespace {

// Any role that may create a schema could imitate capture's, but not its event triggers. So the
// schema counts only if its owner owns one of those, or is a superuser. The managed services give
// the right to create event triggers to a role of their own.
constexpr const char* kInstallationSql = R"(
    SELECT (SELECT c.oid FROM pg_class c JOIN pg_publication_rel ON prrelid = c.oid
            JOIN pg_publication p ON p.oid = prpubid
            WHERE relnamespace = n.oid AND relname = 'ddl' AND relowner = nspowner
              AND pubname = nspname AND obj_description(n.oid, 'pg_namespace') = $1
              AND (triggers > 0 OR (SELECT rolsuper FROM pg_roles WHERE oid = nspowner))),
           enabled = $2::int,
           EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = 'register'
                                         AND has_function_privilege(oid, 'EXECUTE')),
           n.oid IS NOT NULL,
           current_setting('is_superuser')::bool OR EXISTS (
               SELECT FROM pg_roles
               WHERE rolname IN ('rds_superuser', 'cloudsqlsuperuser', 'alloydbsuperuser',
                                 'azure_pg_admin') AND pg_has_role(oid, 'USAGE')),
           pg_is_in_recovery(),
           (SELECT min(pubname::text) FROM pg_publication WHERE puballtables),
           current_user
    FROM (SELECT) once LEFT JOIN pg_namespace n ON nspname = 'pgbarge_capture', LATERAL (
        SELECT count(*), count(*) FILTER (WHERE evtenabled = 'A')
        FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid
        WHERE pronamespace = n.oid AND evtowner = nspowner) counted (triggers, enabled))";

absl::StatusOr<std::vector<Json>> ParseAll(const pg::Result& result) {
  std::vector<Json> descriptions;
  for (const pg::Row row : result.rows()) {
    ASSIGN_OR_RETURN(descriptions.emplace_back(), ParseJson(row.Text(0)));
  }
  return descriptions;
}

Json PatternJson(const char* kind, const catalog::Pattern& pattern,
                 const std::string& argument = "") {
  return {
      {"kind", kind}, {"schema", pattern.schema}, {"name", pattern.table}, {"argument", argument}};
}

// As pgbarge_capture.rules() reads them.
absl::StatusOr<Json> PatternsJson(const source::TablePatterns& selection) {
  Json patterns = Json::array();
  const source::Filters& filters = selection.filters;
  for (const auto& [kind, list] :
       {std::pair("table", selection.tables), std::pair("exclude", selection.excluded_tables),
        std::pair("no data", filters.excluded_data)}) {
    ASSIGN_OR_RETURN(const std::vector<catalog::Pattern> parsed, catalog::ParsePatterns(list));
    for (const catalog::Pattern& pattern : parsed) patterns.push_back(PatternJson(kind, pattern));
  }
  for (const source::FilterRule& rule : filters.rows)
    patterns.push_back(PatternJson("rows", rule.tables, rule.argument));
  for (const source::FilterRule& rule : filters.columns)
    patterns.push_back(PatternJson("column", rule.tables, rule.argument));
  return patterns;
}

}  // namespace

absl::Status Installation::CheckUsable(bool is_required) const {
  if (is_standby)
    return Refusal("the source is a standby", "Give its primary as --source, or pass --ddl=off.");
  if (has_schema && (table == 0 || !has_triggers)) {
    return Refusal(
        "schema pgbarge_capture on the source is incomplete, or its event triggers are disabled",
        kAskAdministrator);
  }
  if (has_schema ? !may_use : !may_install) {
    return Refusal(
        absl::StrFormat("role \"%s\" may not %s", role,
                        has_schema ? "use the source's capture" : "create event triggers"),
        kAskAdministrator);
  }
  if (has_schema || shared_publication.empty() || is_required) return absl::OkStatus();
  return Refusal(absl::StrFormat("publication \"%s\" has all tables, and a subscription to it "
                                 "would fail on those of schema pgbarge_capture",
                                 shared_publication),
                 "If it is to have no subscription, pass --ddl=require.");
}

absl::StatusOr<Installation> FindInstallation(pg::Connection& source) {
  ASSIGN_OR_RETURN(
      const pg::Result result,
      source.Query(kInstallationSql, {std::string(kFormatComment), absl::StrCat(kEventTriggers)}));
  const pg::Row row = result.front();
  return Installation{.table = row.ObjectId(0),
                      .has_triggers = row.Bool(1),
                      .may_use = row.Bool(2),
                      .has_schema = row.Bool(3),
                      .may_install = row.Bool(4),
                      .is_standby = row.Bool(5),
                      .shared_publication = row.Text(6),
                      .role = row.Text(7)};
}

absl::Status Install(pg::Connection& source) {
  return source::RunDdl(source, "install the capture of schema changes", [&]() -> absl::Status {
    RETURN_IF_ERROR(source.Run("SELECT pg_advisory_xact_lock(6104, 0)"));
    ASSIGN_OR_RETURN(
        const pg::Result found,
        source.Query("SELECT FROM pg_namespace WHERE nspname = 'pgbarge_capture'", {}));
    if (!found.empty()) return absl::OkStatus();
    return source.Run(InstallSql(source.server_version()));
  });
}

absl::StatusOr<Oid> Join(pg::Connection& source, Installation installation, const std::string& slot,
                         Oid publication, const std::optional<source::TablePatterns>& selection) {
  if (installation.table == 0) {
    RETURN_IF_ERROR(Install(source));
    LOG(INFO) << "installed schema pgbarge_capture and its event triggers on the source";
    ASSIGN_OR_RETURN(installation, FindInstallation(source));
  }
  if (installation.table == 0) {
    return Refusal("schema pgbarge_capture on the source is not pgbarge's", "Rename or drop it.");
  }
  RETURN_IF_ERROR(Register(source, slot, publication, selection));
  return installation.table;
}

absl::Status Register(pg::Connection& source, const std::string& slot, Oid publication,
                      const std::optional<source::TablePatterns>& selection) {
  ASSIGN_OR_RETURN(const Json patterns, PatternsJson(selection.value_or(source::TablePatterns())));
  // A pattern without a schema matches within the role's own search path.
  return source.Run(absl::StrCat(
      "SET LOCAL search_path TO DEFAULT; SELECT pgbarge_capture.register(", pg::QuoteLiteral(slot),
      ", '", publication, "', ", selection ? pg::QuoteLiteral(JsonText(patterns)) : "NULL",
      ", pg_catalog.current_schemas(false))"));
}

absl::StatusOr<std::set<std::string>> Unregister(pg::Connection& source, const std::string& slot) {
  ASSIGN_OR_RETURN(const auto results,
                   source.QueryAll({{"SELECT pgbarge_capture.unregister($1)", {slot}},
                                    {"SELECT slot FROM pgbarge_capture.active_readers"}}));
  return results[1].Texts();
}

absl::StatusOr<std::vector<source::FormerIdentity>> ListFormerIdentities(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query("SELECT table_oid, kind FROM pgbarge_capture.identities", {}));
  return Collect(result.rows(), [](pg::Row row) {
    return source::FormerIdentity{.table_oid = row.ObjectId(0), .kind = row.Text(1)};
  });
}

absl::Status Remove(pg::Connection& source) {
  for (const std::string& sql : {DropTriggersSql(), DropSchemaSql()}) {
    RETURN_IF_ERROR(source::RunDdl(source, "remove the capture of schema changes",
                                   [&] { return source.Run(sql); }));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Json>> DescribeAll(pg::Connection& source) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query("SELECT pgbarge_capture.describe_all()", {}));
  return ParseAll(result);
}

absl::StatusOr<Json> DescribeAgain(pg::Connection& source, const Json& description) {
  ASSIGN_OR_RETURN(const pg::Result result,
                   source.Query("SELECT pgbarge_capture.describe_all(ARRAY[[$1, $2, $3]]::int8[])",
                                {TextOf(description, "class"), TextOf(description, "oid"),
                                 TextOf(description, "sub")}));
  return result.empty() ? Json() : ParseJson(result.front().Text(0));
}

absl::StatusOr<bool> Announce(pg::Connection& source, const std::string& slot, Oid table) {
  ASSIGN_OR_RETURN(const pg::Result result, source.Query(R"(
      SELECT entry IS NULL OR entry ->> 'sent_as' IS NOT NULL
      FROM pgbarge_capture.announce($1, $2) entry)",
                                                         {slot, absl::StrCat(table)}));
  return result.front().Bool(0);
}

}  // namespace pgbarge::capture
