#include "lib/apply/sql/find_row.h"

#include <array>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/apply/sql/deferrable.h"
#include "lib/apply/sql/fragments.h"
#include "lib/base/collect.h"

namespace pgbarge::apply {
namespace {

std::string InTable(const ColumnPlan& column) { return "t." + Name(column); }

// The old value, rounded or padded as storing it did.
std::string AsStored(const ColumnPlan& column) {
  return absl::StrCat(RowParameters::OldValue(column), "::", column.target.type_sql);
}

// A domain over an enum has no operators of its own.
std::string WithoutDomain(const ColumnPlan& column, const std::string& value) {
  return column.type.base.oid == column.target.type_oid
             ? value
             : absl::StrCat(value, "::", column.type.base_sql);
}

// Other modifiers are lengths, and a cast to those could cut a key down to that of another row.
bool MayRound(const ColumnPlan& column) {
  // time, timestamp, timestamptz, interval, timetz, numeric
  constexpr std::array<Oid, 6> kWithPrecision = {1083, 1114, 1184, 1186, 1266, 1700};
  return absl::c_linear_search(kWithPrecision, column.type.base.oid);
}

template <typename Predicate>
std::vector<ColumnPlan> KeyColumnsThat(const TablePlan& plan, const Predicate& predicate) {
  std::vector<ColumnPlan> columns;
  absl::c_copy_if(plan.key, std::back_inserter(columns), predicate);
  return columns;
}

std::vector<ColumnPlan> IndexedColumns(const TablePlan& plan) {
  return KeyColumnsThat(plan, [](const ColumnPlan& column) { return !column.equals_sql.empty(); });
}

// What an index can serve, and holds for all rows with the old values.
std::vector<KeyCondition> Narrowing(const TablePlan& plan) {
  return Collect(IndexedColumns(plan), [](const ColumnPlan& column) {
    return KeyCondition{
        .sql = absl::StrCat(WithoutDomain(column, InTable(column)), " ", column.equals_sql, " ",
                            WithoutDomain(column, AsStored(column))),
        .in_table = InTable(column),
        .wanted = RowParameters::OldValue(column),
        .may_be_null = column.may_be_null};
  });
}

// An ORDER BY clause for the equal rows in `found`, or nothing. Under a deferrable key, a row of
// ours may share its key with one of the target's own. Changing that one would hide its loss.
std::string WrittenRowsFirst(const TablePlan& plan) {
  return plan.tracks_rows() ? " ORDER BY " + IsTrackedSql("found") + " DESC" : "";
}

// Equality is too loose for a table without a unique key (1.0 = 1.00), fails on NULL, and is
// missing for json. Text is exact, also for equal values that are stored differently (NaN, an array
// that held a NULL).
template <typename Value>
std::string Image(const TablePlan& plan, const Value& value) {
  return absl::StrCat("ROW(", Join(plan.key, value), ")::pg_catalog.text COLLATE pg_catalog.\"C\"");
}

// A condition: `t` has the old values, where those of a nondeterministic collation need only be
// equal.
std::string IsEqualByCollation(const TablePlan& plan) {
  return Join(
      plan.key,
      [](const ColumnPlan& column) {
        if (!column.target.is_nondeterministic) {
          return Equals(
              absl::StrCat("ROW(", InTable(column), ")::pg_catalog.text COLLATE pg_catalog.\"C\""),
              absl::StrCat("ROW(", AsStored(column), ")::pg_catalog.text"));
        }
        return absl::StrFormat("(%s OR %s IS NULL AND %s IS NULL)",
                               Equals(InTable(column), AsStored(column)), InTable(column),
                               AsStored(column));
      },
      " AND ");
}

// Stored bytes are quicker to compare than text, so they are tried first. A row that is only equal
// comes last.
std::string FindOneEqualRow(const TablePlan& plan) {
  const auto search = [&](const std::string& narrowing) {
    return absl::StrFormat(
        "%1$s ROW(%2$s)::pg_catalog.record OPERATOR(pg_catalog.*=) ROW(%3$s)::pg_catalog.record "
        "UNION ALL %1$s %4$s UNION ALL %1$s %5$s",
        absl::StrFormat("SELECT t.tableoid, t.ctid FROM %s t WHERE %s AND", plan.target.OnlySql(),
                        narrowing),
        Join(plan.key, InTable), Join(plan.key, AsStored),
        Equals(Image(plan, InTable), Image(plan, AsStored)),
        plan.matches_by_collation ? IsEqualByCollation(plan) : "false");
  };
  return absl::StrFormat("SELECT * FROM (%s) found (oid, tid)%s",
                         ForEachNullCase(Narrowing(plan), search), WrittenRowsFirst(plan));
}

// Behind the array, the list looks short enough for the server to always hash it.
std::string IsAmongWanted(const std::string& value, const std::string& wanted) {
  return Equals(value,
                "ANY (SELECT pg_catalog.unnest(ARRAY(SELECT " + wanted + " FROM wanted v)))");
}

// The rows of the table that equal one in `wanted`, from one scan or through an index.
std::string Candidates(const TablePlan& plan) {
  // Making text of every row would take most of the time.
  const auto hashed =
      KeyColumnsThat(plan, [](const ColumnPlan& column) { return column.type.is_quick_to_hash; });
  const auto hash = [&](const auto& value) {
    return absl::StrCat("pg_catalog.hash_record(ROW(", Join(hashed, value), "))");
  };
  std::string scan = ForEachNullCase(Narrowing(plan), [&](const std::string& narrowing) {
    return absl::StrFormat(
        "SELECT t.tableoid AS oid, t.ctid AS tid, %s AS image FROM %s t "
        "WHERE %s AND CASE WHEN %s THEN %s END",
        Image(plan, InTable), plan.target.OnlySql(), narrowing,
        hashed.empty() ? "true" : IsAmongWanted(hash(InTable), hash(AsStored)),
        IsAmongWanted(Image(plan, InTable), "v.image"));
  });
  const std::vector<ColumnPlan> indexed = IndexedColumns(plan);
  if (indexed.empty()) return scan;
  return absl::StrFormat(
      "SELECT found.* FROM (SELECT DISTINCT %s FROM wanted v) v, LATERAL (%s OFFSET 0) found",
      Join(indexed, RowParameters::OldValue), scan);
}

// Gives the nth change of some values the nth row that has them. A full join is never a nested
// loop.
std::string PairWithEqualRows(const RowParameters& rows) {
  const TablePlan& plan = *rows.shape().plan;
  return absl::StrFormat(
      "(WITH wanted AS MATERIALIZED (SELECT v.*, %s AS image FROM %s v) "
      "SELECT * FROM (SELECT v.*, own.oid, own.tid FROM "
      "(SELECT *, pg_catalog.row_number() OVER (PARTITION BY image ORDER BY ordinal) AS nth "
      "FROM wanted) v FULL JOIN "
      "(SELECT *, pg_catalog.row_number() OVER (PARTITION BY image%s) AS nth FROM (%s) found) own "
      "ON %s AND %s OFFSET 0) pairs WHERE ordinal IS NOT NULL)",
      Image(plan, AsStored), rows.Sql(), WrittenRowsFirst(plan), Candidates(plan),
      Equals("v.image", "own.image"), Equals("v.nth", "own.nth"));
}

}  // namespace

std::string IndexedEqualsSql(const ColumnPlan& column, const std::string& wanted, bool as_list) {
  return absl::StrCat(WithoutDomain(column, InTable(column)), " ", column.equals_sql, " ",
                      as_list && !column.is_constant() && column.type.base.array_oid != 0
                          ? "ANY (ARRAY[" + wanted + "])"
                          : wanted);
}

std::string HasOldKeySql(const TablePlan& plan) {
  const auto term = [](const ColumnPlan& column) {
    // An index serves "= ANY", but neither a hash join nor a merge join does, which would read the
    // whole table.
    return IndexedEqualsSql(column,
                            MayRound(column) ? WithoutDomain(column, AsStored(column))
                                             : RowParameters::OldValue(column),
                            /*as_list=*/true);
  };
  return Join(plan.key, term, " AND ");
}

std::string WithCtidSql(const RowParameters& rows) {
  const TablePlan& plan = *rows.shape().plan;
  if (!plan.key_is_unique && rows.shape().rows != 1) return PairWithEqualRows(rows);
  const std::string search = plan.key_is_unique
                                 ? absl::StrFormat("SELECT t.tableoid, t.ctid FROM %s t WHERE %s",
                                                   plan.target.OnlySql(), HasOldKeySql(plan))
                                 : FindOneEqualRow(plan);
  return absl::StrFormat(
      "(SELECT v.*, own.* FROM %s v LEFT JOIN LATERAL (%s LIMIT 1) own (oid, tid) ON true)",
      rows.Sql(), search);
}

}  // namespace pgbarge::apply
