#include "lib/apply/sql/find_conflict.h"

#include <map>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/apply/sql/fragments.h"

namespace pgbarge::apply {
namespace {

// Each expression is evaluated where the nearest table has the columns that it names.
std::string ConflictsThrough(const catalog::Constraint& constraint) {
  std::vector<std::string> values;
  std::vector<KeyCondition> comparisons;
  for (const catalog::Constraint::Term& term : constraint.terms) {
    const std::string value = absl::StrCat("term", values.size());
    values.push_back(absl::StrCat(term.expression_sql, " AS ", value));
    comparisons.push_back({.sql = absl::StrFormat("%s %s terms.%s %s", term.expression_sql,
                                                  term.operator_sql, value, term.collate_sql),
                           .in_table = term.expression_sql,
                           .wanted = "terms." + value,
                           .may_be_null = constraint.nulls_not_distinct});
  }
  const auto search = [&](const std::string& where) {
    return absl::StrFormat("SELECT t.tableoid AS oid, t.ctid AS tid FROM %s t WHERE %s AND %s",
                           constraint.table_sql, constraint.condition_sql, where);
  };
  return absl::StrFormat(
      "SELECT found.*, %s::pg_catalog.text AS name "
      "FROM (SELECT %s FROM (SELECT fresh.*) t WHERE %s OFFSET 0) terms, "
      "LATERAL (%s OFFSET 0) found",
      pg::QuoteLiteral(constraint.name), absl::StrJoin(values, ", "), constraint.condition_sql,
      ForEachNullCase(comparisons, search));
}

// Whether the constraint reads a value that only inserting the row would tell.
bool ReadsVolatileDefault(const TablePlan& plan, const catalog::Constraint& constraint) {
  return absl::c_any_of(constraint.columns, [&](const std::string& name) {
    return plan.constraints.volatile_defaults.contains(name) &&
           absl::c_none_of(plan.columns,
                           [&](const ColumnPlan& sent) { return sent.target.name == name; });
  });
}

// The value of each column that is not generated, by name. `own` is the row that is replaced.
std::map<std::string, std::string> GivenValues(const Shape& shape) {
  const TablePlan& plan = *shape.plan;
  std::map<std::string, std::string> values;
  for (const catalog::Column& column : plan.target.columns) {
    if (column.generated) continue;
    const std::string own = "own." + pg::QuoteIdentifier(column.name);
    const auto initial = plan.constraints.computed_sql.find(column.name);
    values[column.name] =
        initial == plan.constraints.computed_sql.end()
            ? own
            : absl::StrFormat("CASE WHEN own.ctid IS NULL THEN (%s)::%s ELSE %s END",
                              initial->second, column.type_sql, own);
  }
  for (size_t i = 0; i < shape.columns.size(); ++i) {
    const ColumnPlan& column = plan.columns[i];
    const Shape::Column form = shape.columns[i];
    const std::string own = "own." + Name(column);
    // The CASE also gives a sent value the column's collation. The cast rounds it as storing would.
    values[column.target.name] =
        form == Shape::Column::kUnchanged
            ? own
            : absl::StrFormat(
                  "CASE WHEN %s THEN %s ELSE %s::%s END",
                  form == Shape::Column::kEither ? RowParameters::IsUnchanged(column) : "false",
                  own, RowParameters::NewValue(column), column.target.type_sql);
  }
  return values;
}

}  // namespace

std::string ConflictsWithRowSql(absl::Span<const catalog::Constraint> constraints) {
  return Join(constraints, ConflictsThrough, " UNION ALL ");
}

std::string ConflictsWithChangeSql(const RowParameters& rows, bool replaces_own_row) {
  const TablePlan& plan = *rows.shape().plan;
  const std::string given = Join(GivenValues(rows.shape()), [](const auto& column) {
    return absl::StrCat(column.second, " AS ", pg::QuoteIdentifier(column.first));
  });
  std::string generated;
  for (const catalog::Column& column : plan.target.columns) {
    const auto expression = plan.constraints.computed_sql.find(column.name);
    if (!column.generated || expression == plan.constraints.computed_sql.end()) continue;
    absl::StrAppendFormat(&generated, ", (%s)::%s AS %s", expression->second, column.type_sql,
                          pg::QuoteIdentifier(column.name));
  }
  const auto conflicts_through = [&](const catalog::Constraint& constraint) {
    const char* has_own_row = replaces_own_row ? "v.tid IS NOT NULL" : "false";
    return absl::StrCat(ConflictsThrough(constraint), " WHERE ",
                        ReadsVolatileDefault(plan, constraint) ? has_own_row : "true");
  };
  return absl::StrFormat(
      "SELECT conflicting.* FROM (SELECT %s FROM (SELECT) nothing LEFT JOIN LATERAL "
      "(SELECT t.ctid, t.* FROM %s t WHERE %s) own ON true) given, "
      "LATERAL (SELECT given.* %s) fresh, LATERAL (%s) conflicting WHERE %s",
      given, plan.target.OnlySql(), replaces_own_row ? IsAt("v") + " OFFSET 0" : "false", generated,
      Join(plan.constraints.immediate, conflicts_through, " UNION ALL "),
      replaces_own_row ? IsSameRow("conflicting", "v") + " IS NOT TRUE" : "true");
}

}  // namespace pgbarge::apply
