#include "lib/apply/plan.h"

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/status.h"
#include "lib/pg/quote.h"

namespace pgbarge::apply {
namespace {

constexpr absl::string_view kNeedsTextPayload = "pgbarge/needs_text";

using Types = absl::flat_hash_map<Oid, catalog::Type>;

catalog::TableName NameOf(const cdc::Table& table) { return {table.schema, table.name}; }

absl::Status CheckColumnsExist(pg::Connection& source, const cdc::Table& table,
                               const catalog::Table& target) {
  std::vector<std::string> names;
  std::vector<std::string> clauses;
  for (const cdc::Column& column : table.columns) {
    if (target.FindColumn(column.name) != nullptr) continue;
    ASSIGN_OR_RETURN(const pg::Result type, source.Query("SELECT format_type($1, $2)",
                                                         {absl::StrCat(column.type_oid),
                                                          absl::StrCat(column.type_modifier)}));
    names.push_back(absl::StrCat("\"", column.name, "\""));
    clauses.push_back(
        absl::StrCat("ADD COLUMN ", pg::QuoteIdentifier(column.name), " ", type.front().Text(0)));
  }
  if (names.empty()) return absl::OkStatus();
  return Refusal(
      absl::StrFormat("table %s on the target has no column %s", target.name.ToString(),
                      absl::StrJoin(names, ", ")),
      absl::StrFormat("Run on the target, with any default that the source has: ALTER TABLE %s %s;",
                      target.name.Quoted(), absl::StrJoin(clauses, ", ")));
}

// The columns of `index`, if all of them are among `identity`; else none.
std::vector<ColumnPlan> KeyThrough(const catalog::Index& index,
                                   const std::vector<ColumnPlan>& identity) {
  std::vector<ColumnPlan> key;
  for (const catalog::Index::Key& indexed : index.keys) {
    const auto column = absl::c_find_if(
        identity, [&](const ColumnPlan& plan) { return plan.target.name == indexed.column; });
    if (column == identity.end()) return {};
    key.push_back(*column);
    key.back().equals_sql = indexed.equals_sql;
  }
  return key;
}

void ChooseKey(const cdc::Table& table, std::vector<ColumnPlan> identity, TablePlan& plan) {
  // A source key is never NULL. Other columns may be, and a unique index allows many NULLs.
  const auto never_null = [&](const ColumnPlan& column) {
    return table.identity != proto::ReplicaIdentity::kFull || column.target.not_null;
  };
  for (const catalog::Index& index : plan.target.indexes) {
    plan.key = KeyThrough(index, identity);
    plan.key_is_unique = index.unique && !plan.key.empty() && absl::c_all_of(plan.key, never_null);
    if (plan.key_is_unique) return;
  }
  // An index on any of the columns can still narrow the search.
  for (ColumnPlan& column : identity) {
    for (const catalog::Index& index : plan.target.indexes) {
      if (index.keys[0].column == column.target.name) column.equals_sql = index.keys[0].equals_sql;
    }
  }
  plan.key = std::move(identity);
}

absl::StatusOr<TablePlan> PlanTable(pg::Connection& source, const cdc::Table& table,
                                    const Types& source_types, const catalog::Table& target,
                                    const Types& target_types, bool binary) {
  if (target.kind == catalog::Table::Kind::kOther) {
    return Refusal(absl::StrFormat("%s on the target is not a table", target.name.ToString()),
                   "pgbarge writes only to ordinary and partitioned tables. Put one in its place.");
  }
  RETURN_IF_ERROR(CheckColumnsExist(source, table, target));

  TablePlan plan = {.target = target, .binary = binary};
  std::vector<ColumnPlan> identity;
  for (size_t position = 0; position < table.columns.size(); ++position) {
    const cdc::Column& column = table.columns[position];
    const catalog::Column& namesake = *target.FindColumn(column.name);
    const ColumnPlan column_plan = {
        .position = position, .target = namesake, .type = target_types.at(namesake.type_oid)};
    const std::string& form = source_types.at(column.type_oid).binary_form;
    if (binary && (form.empty() || form != column_plan.type.binary_form)) {
      return NeedsText(absl::StrFormat(
          "column \"%s\" of table %s %s", column.name, target.name.ToString(),
          form.empty() ? "has a type with no portable binary form" : "differs in type"));
    }
    if (!namesake.generated) plan.columns.push_back(column_plan);
    // Under FULL a generated column adds nothing, and the target may compute it differently.
    if (column.is_key && !(namesake.generated && table.identity == proto::ReplicaIdentity::kFull)) {
      identity.push_back(column_plan);
    }
  }
  ChooseKey(table, std::move(identity), plan);
  return plan;
}

}  // namespace

absl::StatusOr<std::vector<absl::StatusOr<TablePlan>>> PlanTables(
    pg::Connection& source, pg::Connection& target, absl::Span<const cdc::Table> tables,
    bool binary) {
  std::vector<catalog::TableName> names;
  std::vector<Oid> source_oids;
  for (const cdc::Table& table : tables) {
    names.push_back(NameOf(table));
    for (const cdc::Column& column : table.columns) source_oids.push_back(column.type_oid);
  }
  ASSIGN_OR_RETURN(const auto targets, catalog::DescribeTables(target, names));
  std::vector<Oid> target_oids;
  for (const auto& [name, table] : targets) {
    for (const catalog::Column& column : table.columns) target_oids.push_back(column.type_oid);
  }
  ASSIGN_OR_RETURN(const Types source_types, catalog::DescribeTypes(source, source_oids));
  ASSIGN_OR_RETURN(const Types target_types, catalog::DescribeTypes(target, target_oids));

  std::vector<absl::StatusOr<TablePlan>> plans;
  for (const cdc::Table& table : tables) {
    const auto namesake = targets.find(NameOf(table));
    if (namesake == targets.end()) {
      plans.emplace_back(Refusal(
          absl::StrFormat("table %s does not exist on the target", NameOf(table).ToString()),
          "Create it there, with the rows that the source had before these changes. pg_dump "
          "--schema-only prints its definition."));
    } else {
      plans.push_back(
          PlanTable(source, table, source_types, namesake->second, target_types, binary));
    }
  }
  return plans;
}

absl::Status NeedsText(absl::string_view reason) {
  absl::Status status = absl::FailedPreconditionError(reason);
  status.SetPayload(kNeedsTextPayload, absl::Cord());
  return status;
}

bool IsNeedsText(const absl::Status& status) {
  return status.GetPayload(kNeedsTextPayload).has_value();
}

}  // namespace pgbarge::apply
