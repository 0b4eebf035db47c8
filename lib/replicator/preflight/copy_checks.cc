#include "lib/replicator/preflight/copy_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/replicator/preflight/server_checks.h"
#include "lib/replicator/preflight/source_checks.h"
#include "lib/replicator/preflight/target_checks.h"
#include "lib/tablesync/copy.h"
#include "lib/tablesync/load.h"

namespace pgbarge::replicator {
namespace {

using source::PublishedTable;

// $2 names the end.
constexpr const char* kUnreadableSql = R"(
    SELECT 'missing_privilege', format('%s.%s', nspname, relname),
           format('role %I may not read table "%s.%s" on the %s', current_user, nspname, relname,
                  $2::text),
           format('Run on the %s: GRANT USAGE ON SCHEMA %I TO %3$I; GRANT SELECT ON %4$s TO %3$I;',
                  $2, nspname, current_user, c.oid::regclass)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY ($1)
      AND NOT (has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'))
    UNION ALL
    SELECT 'row_level_security', format('%s.%s', nspname, relname),
           format('table "%s.%s" on the source has row-level security, which would hide rows from '
                  'role %I', nspname, relname, current_user),
           format('Run on both ends: ALTER ROLE %I BYPASSRLS;', current_user)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE $2 = 'source' AND c.oid = ANY ($1) AND row_security_active(c.oid))";

// An extension's table may have rows of its own, which only the copy tells from the user's.
constexpr const char* kReadableSql = R"(
    SELECT oid FROM pg_class
    WHERE oid = ANY ($1) AND relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT')
      AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(oid)
      AND oid NOT IN (SELECT unnest(extconfig) FROM pg_extension))";

// Warns of the tables that were renamed on the source alone. Returns the names that they had.
absl::StatusOr<std::set<catalog::TableName>> FindRenamed(pg::Connection& target,
                                                         const Preflight& preflight,
                                                         Findings& findings) {
  std::set<catalog::TableName> old_names;
  for (const PublishedTable& table : preflight.tables) {
    const auto known = preflight.known.find(table.oid);
    if (known == preflight.known.end() || known->second.name == table.name) continue;
    ASSIGN_OR_RETURN(const pg::Result there,
                     target.Query(R"(
        SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = $1)",
                                  {absl::StrCat(known->second.target_oid)}));
    if (there.empty()) continue;
    const catalog::TableName name = {there.front().Text(0), there.front().Text(1)};
    if (name == table.name) continue;
    old_names.insert(name);
    findings.Warn("table_renamed", table.name.Unquoted(),
                  absl::StrFormat("table %s is now called %s on the source", name.ToString(),
                                  table.name.ToString()),
                  "Rename it on the target too, once that has the changes from before the rename.");
  }
  return old_names;
}

// Only a first copy creates extensions, and their tables come with them.
absl::Status CheckExtensions(Servers& servers, const std::set<Oid>& tables, Findings& findings) {
  ASSIGN_OR_RETURN(
      const pg::Result needed,
      servers.source->Query("SELECT ARRAY(SELECT extname FROM pg_extension WHERE extconfig && $1)",
                            {pg::ArrayLiteral(tables)}));
  return findings.AddRows(Severity::kBlocker, *servers.target, R"(
      SELECT 'extension_missing', name, format('the target lacks its extension, %I', name),
             format('Run on the target: CREATE EXTENSION %I;', name)
      FROM unnest($1::name[]) name WHERE name NOT IN (SELECT extname FROM pg_extension))",
                          {needed.front().Text(0)});
}

// A trial of a first start for only `tables`. Returns what would block it, if anything, and else
// adds the tables that need a replica identity to the survey.
absl::StatusOr<std::optional<Finding>> Try(const Options& options, Servers& servers,
                                           const std::vector<PublishedTable>& tables,
                                           Preflight& preflight) {
  Preflight trial = {.replication = preflight.replication,
                     .publication = preflight.publication,
                     .must_publish = true,
                     .tables = tables,
                     .to_copy = source::OidsOf(tables)};
  trial.replication.publication_oid = 0;
  absl::c_copy_if(preflight.unpublished, std::back_inserter(trial.to_publish),
                  [&](const auto& table) { return trial.to_copy.contains(table.oid); });
  Findings findings;
  RETURN_IF_ERROR(CheckExtensions(servers, trial.to_copy, findings));
  RETURN_IF_ERROR(CheckCanPublish(options, *servers.source, trial, findings));
  if (!findings.HasBlocker()) {
    RETURN_IF_ERROR(CheckCanCreateSlots(*servers.source, 1, findings));
    RETURN_IF_ERROR(CheckCanCopy(servers, tables, findings));
    RETURN_IF_ERROR(CheckTargetTables(servers, trial, findings));
  }
  for (const Finding& finding : findings.Sorted()) {
    if (finding.severity == Severity::kBlocker || finding.name == "table_fed_twice") return finding;
  }
  absl::c_copy(trial.to_make_full, std::back_inserter(preflight.to_make_full));
  return std::nullopt;
}

}  // namespace

absl::Status CheckCanCopy(Servers& servers, const std::vector<PublishedTable>& tables,
                          Findings& findings) {
  pg::Connection& target = *servers.target;
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, *servers.source, kUnreadableSql,
                                   {pg::ArrayLiteral(source::OidsOf(tables)), "source"}));
  std::vector<catalog::TableName> names;
  names.reserve(tables.size());
  for (const PublishedTable& table : tables) names.push_back(table.name);
  ASSIGN_OR_RETURN(const auto existing, catalog::DescribeTables(target, names));
  std::map<Oid, const catalog::Table*> by_oid;
  std::vector<Oid> oids;
  for (const auto& [name, table] : existing) {
    by_oid[table.oid] = &table;
    oids.push_back(table.oid);
  }
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, target, kUnreadableSql,
                                   {pg::ArrayLiteral(oids), "target"}));
  ASSIGN_OR_RETURN(const pg::Result readable, target.Query(kReadableSql, {pg::ArrayLiteral(oids)}));
  std::vector<std::string> empty;
  for (const pg::Row row : readable.rows()) {
    const catalog::Table& table = *by_oid.at(row.ObjectId(0));
    const absl::StatusOr<bool> has_rows = tablesync::HasAnyRow(target, table);
    // CheckTargetTables() says what is missing.
    if (pg::SqlState(has_rows.status()) == pg::sqlstate::kInsufficientPrivilege) continue;
    RETURN_IF_ERROR(has_rows.status());
    if (*has_rows) {
      findings.Block("table_not_empty", table.name.Unquoted(), tablesync::HoldsRows(table.name));
    } else {
      empty.push_back(table.name.Unquoted());
    }
  }
  if (!empty.empty()) {
    findings.Warn("table_exists", "schema",
                  "these tables are on the target already, and get rows but no indexes, "
                  "constraints, triggers or grants: " +
                      ListSome(empty),
                  "Drop them there if they are to be created as the source has them.");
  }
  return absl::OkStatus();
}

absl::Status AcceptNewTables(const Options& options, Servers& servers, Preflight& preflight,
                             Findings& findings) {
  for (const source::UserTable& table : preflight.unpublished) {
    preflight.tables.push_back({.name = table.name, .oid = table.oid});
    preflight.to_publish.push_back(table);
  }
  // An older format has no record of tables, and all that are published count as known.
  const std::set<Oid> unpublished = source::OidsOf(preflight.unpublished);
  std::vector<PublishedTable> tables;
  absl::c_copy_if(preflight.tables, std::back_inserter(tables), [&](const PublishedTable& table) {
    return unpublished.contains(table.oid) ||
           (preflight.baseline && !preflight.known.contains(table.oid));
  });
  // Taking in one of these was interrupted, and goes on.
  for (const source::UserTable& table : preflight.unpublished) {
    if (preflight.AwaitsCopy(table.oid) && options.keyless == Keyless::kFull &&
        table.identity != source::UserTable::Identity::kUsable) {
      preflight.to_make_full.push_back(table);
    }
  }
  std::erase_if(tables,
                [&](const PublishedTable& table) { return preflight.AwaitsCopy(table.oid); });
  ASSIGN_OR_RETURN(const auto old_names, FindRenamed(*servers.target, preflight, findings));
  std::erase_if(tables, [&](const PublishedTable& table) {
    if (!old_names.contains(table.name)) return false;
    LeaveOut(table,
             {.message = "on the target, a table that was renamed still has its name",
              .fix = "Rename that one."},
             preflight, findings);
    return true;
  });
  if (tables.empty()) return absl::OkStatus();
  preflight.to_copy = source::OidsOf(tables);

  ASSIGN_OR_RETURN(std::optional<Finding> obstacle, Try(options, servers, tables, preflight));
  if (!obstacle) return absl::OkStatus();
  for (const PublishedTable& table : tables) {
    ASSIGN_OR_RETURN(obstacle, Try(options, servers, {table}, preflight));
    if (obstacle) LeaveOut(table, *obstacle, preflight, findings);
  }
  return absl::OkStatus();
}

void LeaveOut(const PublishedTable& table, const Finding& reason, Preflight& preflight,
              Findings& findings) {
  const auto is_it = [&](const auto& other) { return other.oid == table.oid; };
  preflight.to_copy.erase(table.oid);
  const std::string fix =
      (reason.name == "table_not_empty" ? "Empty it on the target." : reason.fix) +
      " Then start replicate again.";
  if (std::erase_if(preflight.to_publish, is_it) == 0) {
    findings.Warn(
        "member_added", "table " + table.name.Unquoted(),
        absl::StrFormat("table %s was added to publication \"%s\", and only its later "
                        "changes are replicated: %s",
                        table.name.ToString(), preflight.replication.publication, reason.message),
        "To have it copied: " + fix);
    return;
  }
  std::erase_if(preflight.tables, is_it);
  std::erase_if(preflight.to_make_full, is_it);
  findings.Warn("table_not_published", table.name.Unquoted(),
                absl::StrFormat("table %s is new, and is not replicated: %s", table.name.ToString(),
                                reason.message),
                fix);
}

void LeaveOutNewTables(Preflight& preflight) {
  Findings unheard;
  for (const PublishedTable& table : std::vector(preflight.tables)) {
    if (preflight.to_copy.contains(table.oid)) LeaveOut(table, {}, preflight, unheard);
  }
}

void ReportNewTables(const Preflight& preflight, Findings& findings) {
  if (!preflight.replication.is_set_up()) return;
  for (const PublishedTable& table : preflight.tables) {
    if (!preflight.to_copy.contains(table.oid)) continue;
    findings.Warn(
        "table_not_published", table.name.Unquoted(),
        absl::StrFormat("table %s is new, and is not replicated yet", table.name.ToString()),
        "pgbarge replicate copies it and takes it in.");
  }
}

}  // namespace pgbarge::replicator
