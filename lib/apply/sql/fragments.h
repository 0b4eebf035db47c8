// Small SQL fragments that the other builders in this folder share.
//
// Every name in the SQL is schema-qualified, operators included. The reason is that the apply
// session keeps the role's search_path, which users' check and index functions may rely on. The
// alias of the target table is always `t`, and that of the changes is `v`.
#ifndef PGBARGE_LIB_APPLY_SQL_FRAGMENTS_H_
#define PGBARGE_LIB_APPLY_SQL_FRAGMENTS_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "lib/apply/plan/table_plan.h"
#include "lib/pg/quote.h"

namespace pgbarge::apply {

inline std::string Name(const ColumnPlan& column) {
  return pg::QuoteIdentifier(column.target.name);
}

inline std::string Equals(absl::string_view left, absl::string_view right) {
  return absl::StrCat(left, " OPERATOR(pg_catalog.=) ", right);
}

// Returns a condition: `t` is the row that the columns oid and tid of `alias` point to.
inline std::string IsAt(absl::string_view alias) {
  return absl::StrCat(Equals("t.ctid", absl::StrCat(alias, ".tid")), " AND ",
                      Equals("t.tableoid", absl::StrCat(alias, ".oid")));
}

// Returns a condition: the columns oid and tid of two aliases point to the same row.
inline std::string IsSameRow(const std::string& one, const std::string& other) {
  return absl::StrCat("(", Equals(one + ".tid", other + ".tid"), " AND ",
                      Equals(one + ".oid", other + ".oid"), ")");
}

// Joins the text that `spell` returns for each item.
template <typename Container, typename Spell>
std::string Join(const Container& items, const Spell& spell, absl::string_view separator = ", ") {
  return absl::StrJoin(items, separator,
                       [&](std::string* out, const auto& item) { *out += spell(item); });
}

// A comparison, `sql`, of the expression `in_table` with the expression `wanted`. With
// `may_be_null`, two NULLs match too. Note that IS NULL is also true of a composite whose fields
// are all NULL.
struct KeyCondition {
  std::string sql;
  std::string in_table;
  std::string wanted;
  bool may_be_null = false;
};

// Returns a UNION ALL of the query that `search` makes of a WHERE condition, once for each
// combination of NULLs among the wanted values. Only one branch runs. With OR instead, every search
// would read all the NULLs in an index.
template <typename Search>
std::string ForEachNullCase(absl::Span<const KeyCondition> comparisons, const Search& search) {
  constexpr size_t kMaxCases = 8;
  std::vector<std::string> cases = {"true"};
  for (const KeyCondition& comparison : comparisons) {
    const std::string is_null = comparison.wanted + " IS NULL";
    const std::string nulls = absl::StrCat(is_null, " AND ", comparison.in_table, " IS NULL");
    const bool splits = comparison.may_be_null && cases.size() < kMaxCases;
    for (const std::string& so_far : std::exchange(cases, {})) {
      if (splits) {
        cases.push_back(absl::StrCat(so_far, " AND NOT ", is_null, " AND ", comparison.sql));
        cases.push_back(absl::StrCat(so_far, " AND ", nulls));
      } else {
        cases.push_back(absl::StrCat(so_far, " AND (", comparison.sql, " OR ",
                                     comparison.may_be_null ? nulls : "false", ")"));
      }
    }
  }
  return Join(cases, search, " UNION ALL ");
}

inline std::string ColumnList(absl::Span<const ColumnPlan> columns) { return Join(columns, Name); }

// Returns an expression for a JSON object that maps each column's name to the text of the
// expression `value(column)`.
template <typename Container, typename Value>
std::string JsonObject(const Container& columns, const Value& value) {
  const auto pair = [&](const auto& column) {
    std::string name;
    if constexpr (requires { column.target; }) {
      name = column.target.name;
    } else {
      name = column.name;
    }
    return absl::StrCat(pg::QuoteLiteral(name), ", ", value(column), "::pg_catalog.text");
  };
  return absl::StrCat("pg_catalog.json_object(ARRAY[", Join(columns, pair),
                      "]::pg_catalog.text[])");
}

// Returns an expression for the whole target row `t` as a JSON object.
inline std::string TargetRowJson(const TablePlan& plan) {
  return JsonObject(plan.target.columns, [](const catalog::Column& column) {
    return "t." + pg::QuoteIdentifier(column.name);
  });
}

// Returns an expression for a key in the server's notation, "(a, b)=(1, 2)". Long values are
// shortened.
template <typename Value>
std::string KeyText(absl::Span<const ColumnPlan> key, const Value& value) {
  const auto shortened = [&](const ColumnPlan& column) {
    return absl::StrCat("pg_catalog.left(", value(column), "::pg_catalog.text, 200)");
  };
  return absl::StrCat(
      "pg_catalog.format('(%s)=(%s)', ",
      pg::QuoteLiteral(Join(key, [](const ColumnPlan& column) { return column.target.name; })),
      ", pg_catalog.array_to_string(ARRAY[", Join(key, shortened),
      "]::pg_catalog.text[], ', ', 'null'))");
}

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_SQL_FRAGMENTS_H_
