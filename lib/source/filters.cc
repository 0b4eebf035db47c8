#include "lib/source/filters.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/error.h"
#include "lib/pg/quote.h"

namespace pgbarge::source {
namespace {

// Selects the columns of the tables in $1, and whether each may be in a column list. A generated
// one could give away a hidden one, so it is listed only if the key needs it.
constexpr const char* kListableSql = R"(
    SELECT attrelid, attname, attgenerated = '' OR attgenerated = 's' AND current_setting('server_version_num')::int >= 180000
           AND EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND (indisprimary OR indisreplident) AND attnum = ANY (indkey))
    FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum)";

// Selects for the one member of publication pgbarge_trial whether its filter and its list allow
// UPDATE.
constexpr const char* kTrialSql = R"(
    SELECT relreplident = 'f' OR %s, member.prattrs IS NULL OR relreplident <> 'f' AND %s
    FROM pg_publication_rel member JOIN pg_class c ON c.oid = prrelid,
         LATERAL (SELECT (SELECT indkey[0:indnkeyatts - 1] FROM pg_index WHERE indrelid = c.oid AND indimmediate
                  AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)) identity (key)
    WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = 'pgbarge_trial'))";

// An object also takes with it what it is an internal part of, as a rule is of its view.
constexpr const char* kHiddenSql = R"(
    WITH RECURSIVE reached (catalog, object, part) AS (
        SELECT 1259::oid, attrelid, attnum::int FROM (%s) seeds (relation, name), LATERAL (
            SELECT relation UNION SELECT pg_partition_ancestors(relation)::oid
            UNION SELECT relid::oid FROM pg_partition_tree(relation)) family (relative)
        JOIN pg_attribute ON attrelid = relative WHERE attname = name
        UNION SELECT next.* FROM reached, LATERAL (
            SELECT classid, objid, objsubid FROM pg_depend
            WHERE refclassid = catalog AND refobjid = object AND part IN (0, refobjsubid)
            UNION ALL SELECT refclassid, refobjid, refobjsubid FROM pg_depend
            WHERE classid = catalog AND objid = object AND objsubid = part AND deptype = 'i') next
        WHERE classid <> 'pg_publication_rel'::regclass AND NOT (classid = 1259 AND objsubid = 0 AND EXISTS (
            SELECT FROM pg_class WHERE oid = objid AND relkind IN ('r', 'p'))))
    TABLE reached)";

// Returns those of `tables` that the rule's pattern matches.
absl::StatusOr<std::set<Oid>> MatchAmong(pg::Connection& source, const FilterRule& rule,
                                         const std::set<Oid>& tables) {
  ASSIGN_OR_RETURN(std::set<Oid> matches, catalog::Match(source, rule.tables));
  std::erase_if(matches, [&](Oid oid) { return !tables.contains(oid); });
  return matches;
}

void BlockUnused(absl::string_view flag, const FilterRule& rule, absl::string_view what,
                 Findings* findings) {
  if (findings == nullptr) return;
  findings->Block(
      "no_match", rule.tables.text,
      Refusal(absl::StrFormat("%s: pattern %s matches no %s that is replicated", flag,
                              rule.tables.text, what),
              "Name the schema, and put capitals in double quotes, as in '\"Sales\".\"Orders\"'."));
}

absl::Status AddColumnLists(pg::Connection& source, std::map<Oid, TableFilter>& filters) {
  std::vector<Oid> tables;
  for (const auto& [oid, filter] : filters) {
    if (!filter.hidden.empty()) tables.push_back(oid);
  }
  if (tables.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const pg::Result columns,
                   source.Query(kListableSql, {pg::ArrayLiteral(tables)}));
  for (const pg::Row row : columns.rows()) {
    TableFilter& filter = filters[row.ObjectId(0)];
    if (row.Bool(2) && !filter.hidden.contains(row.Text(1))) filter.columns.insert(row.Text(1));
  }
  return absl::OkStatus();
}

absl::Status TryFilter(pg::Connection& source, UserTable& table) {
  const absl::StatusOr<pg::Result> trial = source.Execute(
      absl::StrCat("BEGIN;", catalog::kSilenceCaptureSql, catalog::kTryReplicaRoleSql,
                   "CREATE PUBLICATION pgbarge_trial FOR TABLE ", MemberSql(table), ";",
                   absl::StrFormat(kTrialSql, kKeyCoversFilterSql, kListCoversKeySql)));
  if (IsInterruption(trial.status()) && !pg::LostLockWait(trial.status())) return trial.status();
  RETURN_IF_ERROR(source.RollBack());
  if (pg::LostLockWait(trial.status())) return trial.status();
  // The checks of privileges have findings of their own.
  if (pg::SqlState(trial.status()) == pg::sqlstate::kInsufficientPrivilege) return absl::OkStatus();
  const std::string name = table.name.ToString();
  if (!trial.ok()) {
    table.filter.problem =
        Refusal(absl::StrFormat("table %s cannot be published with its filter: %s", name,
                                FirstLine(trial.status())),
                "Correct --where, which may use the table's columns and built-in immutable "
                "functions. Or narrow its pattern, or leave "
                "the table out with --exclude-tables.");
    return absl::OkStatus();
  }
  if (!trial->front().Bool(0) && table.identity == UserTable::Identity::kUsable)
    table.identity = UserTable::Identity::kLacksFilterColumn;
  if (!table.filter.hidden.empty() &&
      (!trial->front().Bool(1) || table.identity != UserTable::Identity::kUsable)) {
    table.filter.problem = Refusal(
        absl::StrFormat("leaving out column %s of table %s would make its UPDATE and DELETE fail",
                        absl::StrJoin(table.filter.hidden, ", "), name),
        "Its replica identity must be a key that has no excluded column, and all columns of "
        "--where. Give it one, with "
        "REPLICA IDENTITY USING INDEX if need be; or leave the table out.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::map<Oid, TableFilter>> ResolveFilters(
    pg::Connection& source, const Filters& filters, const std::set<Oid>& tables, Findings* findings,
    const std::map<Oid, std::set<std::string>>& unlisted) {
  std::map<Oid, TableFilter> resolved;
  for (const FilterRule& rule : filters.rows) {
    ASSIGN_OR_RETURN(const std::set<Oid> matches,
                     Annotate(MatchAmong(source, rule, tables), "--where"));
    if (matches.empty()) BlockUnused("--where", rule, "table", findings);
    for (const Oid oid : matches) {
      std::string& condition = resolved[oid].condition;
      absl::StrAppend(&condition, condition.empty() ? "(" : " AND (", rule.argument, ")");
    }
  }
  for (const FilterRule& rule : filters.columns) {
    ASSIGN_OR_RETURN(const std::set<Oid> matches,
                     Annotate(MatchAmong(source, rule, tables), "--exclude-columns"));
    ASSIGN_OR_RETURN(const pg::Result columns,
                     Annotate(source.Query(R"(
        SELECT attrelid, attname FROM pg_attribute
        WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped AND attname ~ $2 COLLATE "default")",
                                           {pg::ArrayLiteral(matches), rule.argument}),
                              "--exclude-columns"));
    if (columns.empty()) BlockUnused("--exclude-columns", rule, "column", findings);
    for (const pg::Row row : columns.rows()) resolved[row.ObjectId(0)].hidden.insert(row.Text(1));
  }
  for (const auto& [oid, columns] : unlisted)
    resolved[oid].hidden.insert(columns.begin(), columns.end());
  RETURN_IF_ERROR(AddColumnLists(source, resolved));
  return resolved;
}

absl::Status AttachFilters(pg::Connection& source, const std::map<Oid, TableFilter>& filters,
                           std::vector<UserTable>& tables) {
  for (UserTable& table : tables) {
    if (!filters.contains(table.oid)) continue;
    table.filter = filters.at(table.oid);
    RETURN_IF_ERROR(TryFilter(source, table));
  }
  return absl::OkStatus();
}

std::string MemberSql(const UserTable& table) {
  const TableFilter& filter = table.filter;
  return absl::StrCat(
      "ONLY ", table.name.Quoted(),
      filter.hidden.empty()
          ? ""
          : " (" + absl::StrJoin(Collect(filter.columns, pg::QuoteIdentifier), ", ") + ")",
      filter.condition.empty() ? "" : " WHERE (" + filter.condition + ")");
}

std::string HiddenObjectsSql(absl::string_view seeds) { return absl::StrFormat(kHiddenSql, seeds); }

absl::StatusOr<std::vector<HiddenObject>> ListHiddenObjects(
    pg::Connection& source, const std::vector<PublishedTable>& tables) {
  std::vector<Oid> oids;
  std::vector<std::string> listed;
  for (const PublishedTable& table : tables) {
    if (!table.has_column_list) continue;
    oids.insert(oids.end(), table.columns.size(), table.oid);
    listed.insert(listed.end(), table.columns.begin(), table.columns.end());
  }
  if (oids.empty()) return std::vector<HiddenObject>();
  ASSIGN_OR_RETURN(
      const pg::Result result,
      source.Query(absl::StrCat("SELECT catalog, object, part, (pg_identify_object(catalog, "
                                "object, part)).identity FROM (",
                                HiddenObjectsSql(R"(
          SELECT attrelid, attname FROM pg_attribute
          WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
          EXCEPT SELECT unnest($1::oid[]), unnest($2::name[]))"),
                                ") hidden"),
                   {pg::ArrayLiteral(oids), pg::ArrayLiteral(listed)}));
  return Collect(result.rows(), [](pg::Row row) {
    return HiddenObject{row.ObjectId(0), row.ObjectId(1), static_cast<int>(row.Int(2)),
                        row.Text(3)};
  });
}

}  // namespace pgbarge::source
