#include "lib/tablesync/replace.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/base/collect.h"
#include "lib/base/status.h"
#include "lib/catalog/as_owner.h"
#include "lib/pg/quote.h"
#include "lib/state/tables.h"

namespace pgbarge::tablesync {

namespace {

absl::Status NotReplaced(const catalog::TableName& table, absl::string_view reason,
                         absl::string_view or_else = "") {
  return Refusal(
      absl::StrFormat("table %s needs the source's rows again, and its own are not replaced, as %s",
                      table.ToString(), reason),
      absl::StrCat("Save what matters of its rows, empty it on the target, and run again.",
                   or_else));
}

}  // namespace

std::vector<std::string> OwnColumns(const catalog::Table& table,
                                    const std::vector<std::string>& source_columns,
                                    const std::vector<mapping::Share>& shares) {
  std::vector<std::string> own;
  for (const catalog::Column& column : table.columns) {
    if (!column.generated && !absl::c_linear_search(source_columns, column.name) &&
        absl::c_none_of(shares,
                        [&](const mapping::Share& share) { return share.column == column.name; }))
      own.push_back(column.name);
  }
  return own;
}

absl::Status CheckMayReplace(pg::Connection& target, const std::string& slot,
                             const catalog::Table& table,
                             const std::vector<std::string>& source_columns,
                             const std::vector<mapping::Share>& shares, bool has_all_actions) {
  if (!has_all_actions)
    return NotReplaced(table.name, "the publication leaves out some kinds of change");
  if (const auto own = OwnColumns(table, source_columns, shares); !own.empty()) {
    return NotReplaced(
        table.name, absl::StrFormat("only the target has column \"%s\"", own.front()),
        absl::StrFormat(" Or, if the column can go, run there: ALTER TABLE %s DROP COLUMN %s;",
                        table.name.Quoted(), pg::QuoteIdentifier(own.front())));
  }
  if (!shares.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string other, state::FindOtherFeeder(target, slot, {table.oid}));
  return other.empty() ? absl::OkStatus()
                       : NotReplaced(table.name,
                                     absl::StrFormat("slot \"%s\" replicates into it too", other));
}

absl::Status HasOwnRows(const catalog::TableName& table, uint64_t count) {
  return NotReplaced(table,
                     absl::StrFormat("the target has %d row(s) more than the source", count));
}

absl::StatusOr<uint64_t> CountRows(pg::Connection& target, const catalog::Table& table,
                                   const std::string& own_rows) {
  const std::string count =
      "SELECT pg_catalog.count(*) FROM " + table.OnlySql() + mapping::WhereSql(own_rows);
  if (!table.owner.has_code) {
    ASSIGN_OR_RETURN(const pg::Result result, target.Query(count, {}));
    return result.front().Int(0);
  }
  catalog::OwnerSwitch owner;
  std::vector<std::string> statements = owner.Enter(table);
  const size_t place = statements.size();
  statements.push_back(owner.Call(count, "count pg_catalog.int8"));
  absl::c_move(owner.Leave(), std::back_inserter(statements));
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results,
                   target.QueryAll(Collect(
                       statements, [](const std::string& sql) { return pg::Request{sql}; })));
  return results[place].front().Int(0);
}

std::string WithTableRights(const catalog::Table& table, const std::string& statement) {
  return table.owner.has_code ? catalog::AsOwnerSql(table, statement) : statement + ";";
}

absl::StatusOr<UncheckedConstraints> FindUncheckedConstraints(pg::Connection& target,
                                                              const catalog::Table& table) {
  // A partition's constraint can be dropped only through its parent.
  ASSIGN_OR_RETURN(const pg::Result result, target.Query(R"(
      SELECT string_agg(format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname), ''),
             string_agg(format('ALTER TABLE %s ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %2$I ON '
                               '%1$s IS %4$L;', conrelid::regclass, conname,
                               pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint')), '')
      FROM pg_constraint
      WHERE conrelid IN (SELECT $1::oid UNION SELECT pg_partition_ancestors($1::oid))
        AND contype IN ('c', 'n') AND NOT convalidated AND coninhcount = 0)",
                                                         {absl::StrCat(table.oid)}));
  const pg::Row row = result.front();
  if (row.IsNull(0)) return UncheckedConstraints();
  return UncheckedConstraints{
      row.Text(0),
      table.owner.role.empty() ? row.Text(1) : catalog::AsOwnerSql(table.owner.role, row.Text(1))};
}

}  // namespace pgbarge::tablesync
