#include "lib/apply/statement.h"

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/pg/quote.h"
#include "lib/state/state.h"

namespace pgbarge::apply {
namespace {

constexpr absl::string_view kEquals = "OPERATOR(pg_catalog.=)";

std::string Name(const ColumnPlan& column) { return pg::QuoteIdentifier(column.target.name); }

// The columns that an update gives a value: all but unchanged TOAST.
std::vector<ColumnPlan> SentColumns(const Operation& operation) {
  const std::vector<proto::Value> values(operation.new_row.begin(), operation.new_row.end());
  std::vector<ColumnPlan> sent;
  absl::c_copy_if(operation.plan->columns, std::back_inserter(sent), [&](const ColumnPlan& column) {
    return values[column.position].kind != proto::Value::Kind::kUnchangedToast;
  });
  return sent;
}

class Builder {
 public:
  Statement Finish(std::string sql) {
    statement_.sql = std::move(sql);
    return std::move(statement_);
  }

  std::string NextPlaceholder() const {
    return absl::StrCat("$", statement_.parameters.size() + 1);
  }

  // The placeholder for a value of `column`, of the target's type.
  std::string Bind(const ColumnPlan& column, bool from_key_row) {
    std::string placeholder = NextPlaceholder();
    statement_.parameters.push_back({.from_key_row = from_key_row, .position = column.position});
    statement_.parameter_types.push_back(column.target.type_oid);
    return placeholder;
  }

  std::vector<std::string> BindAll(absl::Span<const ColumnPlan> columns, bool from_key_row) {
    std::vector<std::string> placeholders;
    for (const ColumnPlan& column : columns) placeholders.push_back(Bind(column, from_key_row));
    return placeholders;
  }

  // A condition that holds for the old row, and for no other.
  std::string MatchOldRow(const TablePlan& plan) {
    const std::vector<std::string> values = BindAll(plan.key, /*from_key_row=*/true);
    if (!plan.key_is_unique) return MatchOneOfMultiset(plan, values);
    std::vector<std::string> terms;
    for (size_t i = 0; i < values.size(); ++i) terms.push_back(Equal(plan.key[i], values[i]));
    return absl::StrJoin(terms, " AND ");
  }

 private:
  static std::string Equal(const ColumnPlan& column, const std::string& value) {
    // A domain over an enum has no operators of its own.
    const std::string cast = column.type.base_oid == column.target.type_oid
                                 ? ""
                                 : absl::StrCat("::", column.type.base_sql);
    return absl::StrCat(Name(column), cast, " ", column.equals_sql, " ", value, cast);
  }

  // Equality is too loose here (1.0 = 1.00), fails on NULL, and is missing for json. Stored bytes
  // are exact and quick to compare, but equal values may be stored differently (NaN, an array that
  // once held a NULL). So text is compared where that finds nothing.
  static std::string MatchOneOfMultiset(const TablePlan& plan, std::vector<std::string> values) {
    std::string narrowing;
    for (size_t i = 0; i < values.size(); ++i) {
      const ColumnPlan& column = plan.key[i];
      // Rounds or pads the value as storing it did.
      if (column.target.type_modifier != -1) {
        absl::StrAppend(&values[i], "::", column.target.type_sql);
      }
      if (column.equals_sql.empty()) continue;
      // IS NULL also holds for a composite of NULLs; the exact comparison sorts those out.
      const std::string or_both_null =
          column.may_be_null
              ? absl::StrFormat(" OR (%s IS NULL AND %s IS NULL)", Name(column), values[i])
              : "";
      absl::StrAppend(&narrowing, "(", Equal(column, values[i]), or_both_null, ") AND ");
    }
    const auto search = [&](absl::string_view type, absl::string_view comparison) {
      return absl::StrFormat(
          "SELECT tableoid, ctid FROM %1$s WHERE %2$s ROW(%3$s)::%4$s %5$s ROW(%6$s)::%4$s",
          plan.target.OnlySql(), narrowing, ColumnList(plan.key), type, comparison,
          absl::StrJoin(values, ", "));
    };
    return absl::StrFormat("(tableoid, ctid) %s (%s UNION ALL %s LIMIT 1)", kEquals,
                           search("pg_catalog.record", "OPERATOR(pg_catalog.*=)"),
                           search("pg_catalog.text", kEquals));
  }

  Statement statement_;
};

Statement BuildInsert(const TablePlan& plan) {
  Builder builder;
  const std::string table = plan.target.name.Quoted();
  if (plan.columns.empty()) {
    return builder.Finish(absl::StrFormat("INSERT INTO %s DEFAULT VALUES", table));
  }
  return builder.Finish(absl::StrFormat(
      "INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", table, ColumnList(plan.columns),
      absl::StrJoin(builder.BindAll(plan.columns, /*from_key_row=*/false), ", ")));
}

Statement BuildDelete(const TablePlan& plan) {
  Builder builder;
  return builder.Finish(
      absl::StrFormat("DELETE FROM %s WHERE %s", plan.target.OnlySql(), builder.MatchOldRow(plan)));
}

// Inserts the row in CTE `moved` again, with `values` in place of its own, by column name.
std::string ReinsertSql(const catalog::Table& table,
                        const std::map<std::string, std::string>& values) {
  std::vector<std::string> names;
  std::vector<std::string> sources;
  for (const catalog::Column& column : table.columns) {
    if (column.generated) continue;
    names.push_back(pg::QuoteIdentifier(column.name));
    sources.push_back(values.contains(column.name) ? values.at(column.name) : names.back());
  }
  return absl::StrFormat("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM moved",
                         table.name.Quoted(), absl::StrJoin(names, ", "),
                         absl::StrJoin(sources, ", "));
}

Statement BuildUpdate(const Operation& operation) {
  const TablePlan& plan = *operation.plan;
  const auto is_unchanged_key = [&](const ColumnPlan& column) {
    return !operation.has_old_row && absl::c_any_of(plan.key, [&](const ColumnPlan& key) {
      return key.position == column.position;
    });
  };
  Builder builder;
  std::map<std::string, std::string> values;
  std::vector<std::string> assignments;
  std::vector<std::string> same_identity;
  for (const ColumnPlan& column : SentColumns(operation)) {
    if (column.target.identity_always && is_unchanged_key(column)) continue;
    const std::string& value = values[column.target.name] = builder.Bind(column, false);
    if (column.target.identity_always) {
      same_identity.push_back(absl::StrCat(Name(column), " ", kEquals, " ", value));
    } else {
      assignments.push_back(absl::StrCat(Name(column), " = ", value));
    }
  }
  const std::string table = plan.target.OnlySql();
  const std::string match = builder.MatchOldRow(plan);
  // With nothing to assign, it only remains to find out whether the row is there.
  const std::string update = assignments.empty()
                                 ? absl::StrFormat("SELECT FROM %s WHERE %s", table, match)
                                 : absl::StrFormat("UPDATE %s SET %s WHERE %s", table,
                                                   absl::StrJoin(assignments, ", "), match);
  if (same_identity.empty()) return builder.Finish(update);

  // UPDATE may not assign a GENERATED ALWAYS identity column. If one changes, move the row.
  return builder.Finish(absl::StrFormat(
      "WITH kept AS (%1$s AND %2$s %3$s), "
      "moved AS (DELETE FROM %4$s WHERE %5$s AND (%2$s) IS NOT TRUE RETURNING *), "
      "put AS (%6$s RETURNING 1) "
      "SELECT FROM kept UNION ALL SELECT FROM put",
      update, absl::StrJoin(same_identity, " AND "), assignments.empty() ? "" : "RETURNING 1",
      table, match, ReinsertSql(plan.target, values)));
}

}  // namespace

std::string ShapeOf(const Operation& operation) {
  std::string shape = {static_cast<char>(operation.kind)};
  if (operation.kind != Operation::Kind::kUpdate) return shape;
  shape += operation.has_old_row ? 'K' : 'N';
  size_t position = 0;
  for (const proto::Value value : operation.new_row) {
    if (value.kind == proto::Value::Kind::kUnchangedToast) absl::StrAppend(&shape, position, ",");
    ++position;
  }
  return shape;
}

Statement BuildStatement(const Operation& operation) {
  if (operation.kind == Operation::Kind::kUpdate) return BuildUpdate(operation);
  return operation.kind == Operation::Kind::kInsert ? BuildInsert(*operation.plan)
                                                    : BuildDelete(*operation.plan);
}

Statement BuildMissingRecord(const std::string& slot, const Operation& operation) {
  Builder builder;
  const auto json = [&](absl::Span<const ColumnPlan> columns, bool from_key_row) {
    std::vector<std::string> pairs;
    for (const ColumnPlan& column : columns) {
      pairs.push_back(absl::StrFormat("%s, %s::pg_catalog.text",
                                      pg::QuoteLiteral(column.target.name),
                                      builder.Bind(column, from_key_row)));
    }
    return absl::StrFormat("pg_catalog.json_object(ARRAY[%s]::pg_catalog.text[])",
                           absl::StrJoin(pairs, ", "));
  };
  const bool is_delete = operation.kind == Operation::Kind::kDelete;
  const std::string key = json(operation.plan->key, /*from_key_row=*/true);
  const std::string lost_row =
      is_delete ? key : json(SentColumns(operation), /*from_key_row=*/false);
  return builder.Finish(state::RecordConflictSql(
      slot, is_delete ? "delete_missing" : "update_missing", operation.plan->target.name,
      {.commit_lsn = builder.NextPlaceholder(), .key = key, .lost_row = lost_row}));
}

Statement BuildKeyText(const TablePlan& plan) {
  Builder builder;
  std::vector<std::string> names;
  std::vector<std::string> values;
  for (const ColumnPlan& column : plan.key) {
    names.push_back(column.target.name);
    values.push_back(absl::StrFormat("pg_catalog.left(%s::pg_catalog.text, 200)",
                                     builder.Bind(column, /*from_key_row=*/true)));
  }
  return builder.Finish(
      absl::StrFormat("SELECT pg_catalog.format('(%%s)=(%%s)', %s, "
                      "pg_catalog.array_to_string(ARRAY[%s], ', ', 'null'))",
                      pg::QuoteLiteral(absl::StrJoin(names, ", ")), absl::StrJoin(values, ", ")));
}

std::string ColumnList(absl::Span<const ColumnPlan> columns) {
  return absl::StrJoin(columns, ", ",
                       [](std::string* out, const ColumnPlan& column) { *out += Name(column); });
}

}  // namespace pgbarge::apply
