#include "lib/apply/lock_budget.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "lib/base/status.h"

namespace pgbarge::apply {
namespace {

constexpr const char* kLimitSql = R"(
    SELECT current_setting('max_locks_per_transaction')::int8 / 2
           * (current_setting('max_connections')::int
              + current_setting('max_prepared_transactions')::int))";

// A statement may lock all partitions. A TOAST table and its index are locked only if they are
// used.
constexpr const char* kRelationsSql = R"(
    WITH RECURSIVE tree (root, oid) AS (
        SELECT oid, oid FROM pg_class WHERE relkind IN ('r', 'p') AND oid >= 16384
        UNION ALL
        SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid),
    relations (oid) AS (
        SELECT oid FROM pg_class UNION ALL SELECT indrelid FROM pg_index
        UNION ALL
        SELECT c.oid FROM pg_class c JOIN pg_class toast ON toast.oid = c.reltoastrelid,
                          generate_series(1, 2)
        WHERE toast.relpages > 0)
    SELECT nspname, relname, count(*)
    FROM tree JOIN relations USING (oid) JOIN pg_class c ON c.oid = root
    JOIN pg_namespace n ON n.oid = relnamespace GROUP BY 1, 2)";

// With its key, and a TOAST table.
constexpr int64_t kRelationsOfANewTable = 4;

}  // namespace

absl::Status LockBudget::Read(pg::Connection& target) {
  ASSIGN_OR_RETURN(const std::vector<pg::Result> results,
                   target.QueryAll({{kLimitSql}, {kRelationsSql}}));
  limit_ = results[0].front().Int(0);
  for (const pg::Row row : results[1].rows()) relations_[{row.Text(0), row.Text(1)}] = row.Int(2);
  locks_ = 0;
  for (const cdc::Table* table : tables_) locks_ += LocksOf(*table);
  return absl::OkStatus();
}

int64_t LockBudget::LocksOf(const cdc::Table& table) const {
  const auto found = relations_.find(mapping_.TargetTable({table.schema, table.name}));
  return found == relations_.end() ? kRelationsOfANewTable : found->second;
}

void LockBudget::RecordTable(const cdc::Table* table) {
  if (std::exchange(last_, table) != table && tables_.insert(table).second) {
    locks_ += LocksOf(*table);
  }
}

void LockBudget::RecordEndOfTransaction() {
  tables_.clear();
  last_ = nullptr;
  locks_ = 0;
}

void LockBudget::Halve() {
  if (limit_ > 1) limit_ = std::max<int64_t>(std::min(limit_, locks_) / 2, 1);
}

}  // namespace pgbarge::apply
