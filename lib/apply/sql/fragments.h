// Small pieces of the SQL that writes to the target.
//
// Every name in that SQL is schema-qualified, operators included: the session keeps the role's
// search_path, which users' check and index functions rely on. The target's table is always `t`,
// and the changes are `v`.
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

// Whether `t` is the row that `place`, with columns oid and tid, points to.
inline std::string IsAt(absl::string_view place) {
  return absl::StrCat(Equals("t.ctid", absl::StrCat(place, ".tid")), " AND ",
                      Equals("t.tableoid", absl::StrCat(place, ".oid")));
}

// Whether two such places are the same.
inline std::string IsSamePlace(const std::string& one, const std::string& other) {
  return absl::StrCat("(", Equals(one + ".tid", other + ".tid"), " AND ",
                      Equals(one + ".oid", other + ".oid"), ")");
}

// What `spell` makes of each item, with commas or `separator` between them.
template <typename Container, typename Spell>
std::string Join(const Container& items, const Spell& spell, absl::string_view separator = ", ") {
  return absl::StrJoin(items, separator,
                       [&](std::string* out, const auto& item) { *out += spell(item); });
}

// A comparison that also holds if `may_be_null` and both sides are NULL. IS NULL also holds for a
// composite of NULLs.
struct Comparison {
  std::string sql;
  std::string in_table;
  std::string wanted;
  bool may_be_null = false;
};

// A UNION ALL of `search` for each way in which the wanted values can be NULL, of which only one
// runs. With OR, every search would read all the NULLs in an index.
template <typename Search>
std::string ForEachNullCase(absl::Span<const Comparison> comparisons, const Search& search) {
  constexpr size_t kMaxCases = 8;
  std::vector<std::string> cases = {"true"};
  for (const Comparison& comparison : comparisons) {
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

// A JSON object of each column's name and the text of what `value` makes of it.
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

// The same for all of `t`.
inline std::string TargetRowJson(const TablePlan& plan) {
  return JsonObject(plan.target.columns, [](const catalog::Column& column) {
    return "t." + pg::QuoteIdentifier(column.name);
  });
}

// A key as the server writes it, "(a, b)=(1, 2)", with long values cut short.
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
