// Small pieces of the SQL that writes to the target.
//
// Every name in that SQL is schema-qualified, operators included: the session keeps the role's
// search_path, which users' check and index functions rely on. The target's table is always `t`,
// and the changes are `v`.
#ifndef PGBARGE_LIB_APPLY_SQL_H_
#define PGBARGE_LIB_APPLY_SQL_H_

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "lib/apply/plan.h"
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

// What `spell` makes of each item, with commas or `separator` between them.
template <typename Container, typename Spell>
std::string Join(const Container& items, const Spell& spell, absl::string_view separator = ", ") {
  return absl::StrJoin(items, separator,
                       [&](std::string* out, const auto& item) { *out += spell(item); });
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

#endif  // PGBARGE_LIB_APPLY_SQL_H_
