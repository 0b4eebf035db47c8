#include "lib/apply/sql/lookup.h"

#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "lib/apply/sql/find_row.h"
#include "lib/apply/sql/fragments.h"

namespace pgbarge::apply {
namespace {

// Each connection that plans a query on a partitioned table locks all its partitions.
constexpr size_t kMaxPartitions = 100;

// Longer than a search takes in the caches of PostgreSQL and the kernel.
constexpr const char* kReadTime = "'100 microseconds'";

bool FitsArray(const ColumnPlan& column) { return column.wire.array_oid != 0; }

// The written columns of `index`, with its operators. Empty unless it has only such columns.
std::vector<ColumnPlan> WrittenColumnsOf(const catalog::Index& index, const TablePlan& plan) {
  std::vector<ColumnPlan> columns;
  for (const catalog::Index::Key& key : index.keys) {
    const auto column = absl::c_find_if(
        plan.columns, [&](const ColumnPlan& written) { return written.target.name == key.column; });
    if (column == plan.columns.end() || !FitsArray(*column)) return {};
    columns.emplace_back(*column).equals_sql = key.equals_sql;
  }
  return columns;
}

// A new entry goes behind its equals. The order also keeps the planner from choosing an index on
// some of the later columns, and it is needed only where the first is compared with a list.
std::string FindPlaceSql(const TablePlan& plan, const std::vector<ColumnPlan>& index,
                         const std::string& condition) {
  const auto term = [&](const ColumnPlan& column) {
    return IndexedEqualsSql(column, RowParameters::NewValue(column), &column == &index.front());
  };
  return absl::StrFormat("SELECT true FROM %s t WHERE %s AND %s ORDER BY t.%s DESC LIMIT 1",
                         plan.target.OnlySql(), condition, Join(index, term, " AND "),
                         Name(index.front()));
}

// A heap-only update writes to no index, so where most are, those reads would be wasted.
std::string UpdatesWriteIndexesSql(const TablePlan& plan) {
  return absl::StrFormat(
      "(SELECT coalesce(sum(pg_stat_get_tuples_hot_updated(leaf)) <= "
      "0.8 * sum(pg_stat_get_tuples_updated(leaf)), true) FROM unnest(%s::oid[]) leaf)",
      pg::QuoteLiteral(pg::ArrayLiteral(plan.target.leaves)));
}

// Runs each of `searches` for each row, between two readings of the clock.
std::string CountSlowRowsSql(const std::vector<std::string>& searches, const std::string& rows) {
  std::string times = "clock_timestamp() AS time0";
  std::vector<std::string> durations;
  for (size_t i = 1; i <= searches.size(); ++i) {
    absl::StrAppendFormat(
        &times, ", CASE WHEN (%s) THEN clock_timestamp() ELSE clock_timestamp() END AS time%d",
        searches[i - 1], i);
    durations.push_back(absl::StrFormat("time%d - time%d", i, i - 1));
  }
  return absl::StrFormat(
      "SELECT count(*), (extract(epoch FROM sum(time%d - time0)) * 1000000)::int8 "
      "FROM (SELECT %s FROM %s v OFFSET 0) times WHERE greatest(%s) > %s",
      searches.size(), times, rows, absl::StrJoin(durations, ", "), kReadTime);
}

}  // namespace

std::optional<Lookup> BuildLookup(const Step& step) {
  if (step.plan() == nullptr) return std::nullopt;
  const TablePlan& plan = *step.plan();
  const bool inserts =
      step.kind == Step::Kind::kInsert || step.kind == Step::Kind::kCancelledInsert;
  const bool finds_row =
      plan.key_is_unique && !plan.packs_old_values() && absl::c_all_of(plan.key, FitsArray);
  if (plan.runs_as_owner || plan.target.leaves.size() > kMaxPartitions || !(inserts || finds_row)) {
    return std::nullopt;
  }

  Shape shape = {.plan = &plan, .kind = step.kind, .rows = Shape::kArrays};
  std::vector<std::string> searches;
  if (!inserts) {
    searches.push_back(absl::StrFormat("SELECT t.ctid IS NULL FROM %s t WHERE %s LIMIT 1",
                                       plan.target.OnlySql(), HasOldKeySql(plan)));
  }
  if (inserts || step.kind == Step::Kind::kUpdate) {
    shape.columns.resize(plan.columns.size(), Shape::Column::kUnchanged);
  }
  const bool writes_all = inserts || step.rekey != Step::Rekey::kNone;
  for (const catalog::Index& index : plan.target.indexes) {
    const std::vector<ColumnPlan> columns = WrittenColumnsOf(index, plan);
    const bool is_key = index.unique && absl::c_all_of(columns, [&](const ColumnPlan& column) {
                          return column.is_constant() || plan.is_key[column.position];
                        });
    // Only a unique index is sure to name the partition.
    if (shape.columns.empty() || columns.empty() || (is_key && !writes_all) ||
        (plan.target.leaves.size() > 1 && !index.unique)) {
      continue;
    }
    searches.push_back(
        FindPlaceSql(plan, columns, writes_all ? "true" : UpdatesWriteIndexesSql(plan)));
    for (const ColumnPlan& column : columns) {
      const auto written = absl::c_find_if(plan.columns, [&](const ColumnPlan& other) {
        return other.target.name == column.target.name;
      });
      shape.columns[written - plan.columns.begin()] = Shape::Column::kSent;
    }
  }
  if (searches.empty()) return std::nullopt;
  RowParameters rows(std::move(shape));
  std::string sql = CountSlowRowsSql(searches, rows.Sql());
  return Lookup{std::move(rows), std::move(sql)};
}

}  // namespace pgbarge::apply
