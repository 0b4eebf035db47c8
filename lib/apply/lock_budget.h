// Limits how many relation locks one target transaction takes.
#ifndef PGBARGE_LIB_APPLY_LOCK_BUDGET_H_
#define PGBARGE_LIB_APPLY_LOCK_BUDGET_H_

#include <cstdint>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "lib/catalog/tables.h"
#include "lib/cdc/table.h"
#include "lib/mapping/table_mapping.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Counts the relations that a target transaction locks, so that the batch can end before it fills
// half of the target's shared lock table.
class LockBudget {
 public:
  explicit LockBudget(mapping::TableMapping mapping) : mapping_(std::move(mapping)) {}

  // Whether the caller must call Read() now. A transaction on one or two tables is spared that
  // round trip.
  bool must_read() const { return limit_ == 0 && tables_.size() > 2; }
  // Reads the size of the lock table, and how many relations (partitions, indexes, TOAST) each
  // table has.
  absl::Status Read(pg::Connection& target);

  void RecordTable(const cdc::Table* table);
  void RecordEndOfTransaction();
  // Halves the limit. Call it when the target has run out of locks despite the limit, as it can if
  // other sessions hold many or indexes were added.
  void Halve();

  bool is_spent() const { return limit_ > 0 && locks_ >= limit_; }

 private:
  int64_t LocksOf(const cdc::Table& table) const;

  mapping::TableMapping mapping_;
  std::map<catalog::TableName, int64_t> relations_;  // By target table.
  int64_t limit_ = 0;
  absl::flat_hash_set<const cdc::Table*> tables_;
  const cdc::Table* last_ = nullptr;
  int64_t locks_ = 0;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_LOCK_BUDGET_H_
