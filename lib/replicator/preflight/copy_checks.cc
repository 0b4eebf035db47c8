#include "lib/replicator/preflight/copy_checks.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"
#include "lib/replicator/preflight/selection.h"
#include "lib/tablesync/copy.h"
#include "lib/tablesync/load.h"

namespace pgbarge::replicator {
namespace {

// Finds the tables in $1 that the role cannot read in full. $2 is "source" or "target".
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

// Selects the tables in $1 that can be checked for rows. An extension's table may have rows of its
// own, which only the copy tells from the user's.
constexpr const char* kReadableSql = R"(
    SELECT oid FROM pg_class
    WHERE oid = ANY ($1) AND relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT')
      AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(oid)
      AND oid NOT IN (SELECT unnest(extconfig) FROM pg_extension))";

}  // namespace

absl::Status CheckCanCopy(Servers& servers, const Facts& facts, const StartPlan& plan,
                          Findings& findings) {
  pg::Connection& target = *servers.target;
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, *servers.source, kUnreadableSql,
                                   {pg::ArrayLiteral(plan.to_copy), "source"}));
  ASSIGN_OR_RETURN(
      const auto existing,
      catalog::DescribeTables(target, plan.replication.mapping.TargetTables(NamesOf(plan.tables))));
  std::map<Oid, const catalog::Table*> by_oid;
  std::vector<Oid> oids;
  for (const auto& [name, table] : existing) {
    by_oid[table.oid] = &table;
    oids.push_back(table.oid);
  }
  RETURN_IF_ERROR(findings.AddRows(Severity::kBlocker, target, kUnreadableSql,
                                   {pg::ArrayLiteral(oids), "target"}));
  ASSIGN_OR_RETURN(const pg::Result readable, target.Query(kReadableSql, {pg::ArrayLiteral(oids)}));
  std::map<catalog::TableName, std::string> own_rows;
  for (const source::PublishedTable& table : plan.tables) {
    own_rows[plan.replication.mapping.TargetTable(table.name)] =
        plan.replication.mapping.OwnRowsSql(table.name);
  }
  std::vector<std::string> empty;
  for (const pg::Row row : readable.rows()) {
    const catalog::Table& table = *by_oid.at(row.ObjectId(0));
    const absl::StatusOr<bool> has_rows = tablesync::HasAnyRow(target, table, own_rows[table.name]);
    // CheckTargetTables() says what is missing.
    if (absl::c_linear_search(
            std::array{pg::sqlstate::kInsufficientPrivilege, pg::sqlstate::kUndefinedColumn},
            pg::SqlState(has_rows.status())))
      continue;
    RETURN_IF_ERROR(has_rows.status());
    const bool is_replaced = absl::c_any_of(plan.tables, [&](const source::PublishedTable& copied) {
      return plan.to_replace.contains(copied.oid) &&
             plan.replication.mapping.TargetTable(copied.name) == table.name;
    });
    if (*has_rows && is_replaced) {
      if (plan.replication.ddl != state::Ddl::kOff) continue;
      findings.Block(
          "table_recreated", table.name.Unquoted(),
          Refusal(absl::StrFormat("table %s was dropped and created again on the source, and the "
                                  "target has the rows of the old one",
                                  table.name.ToString()),
                  "Empty, rename or drop it on the target."));
    } else if (*has_rows) {
      const absl::Status problem = tablesync::HoldsRows(table.name);
      // The usual hint of HoldsRows() is about the flags of a first start, so a later start gives
      // another.
      findings.Block(
          "table_not_empty", table.name.Unquoted(),
          facts.is_set_up() ? Refusal(FirstLine(problem), "Empty it on the target.") : problem);
    } else if (own_rows[table.name].empty()) {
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

}  // namespace pgbarge::replicator
