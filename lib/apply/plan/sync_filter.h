// Drops the streamed changes that a table's copy already contains, or will contain.
#ifndef PGBARGE_LIB_APPLY_PLAN_SYNC_FILTER_H_
#define PGBARGE_LIB_APPLY_PLAN_SYNC_FILTER_H_

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/apply/plan/table_plan.h"
#include "lib/cdc/change.h"
#include "lib/state/tables.h"

namespace pgbarge::apply {

// Decides which streamed changes the target still needs. A table's initial copy contains every
// transaction that committed before the copy's snapshot, so those must not be applied again.
class SyncFilter {
 public:
  // `tables` must hold every table that was in the publication at LSN `listed`, except those in
  // `ignored`, whose changes are dropped. `capture_table` is set if capture's records tell of new
  // tables.
  SyncFilter(const state::Tables& tables, Lsn listed, std::set<Oid> ignored, Oid capture_table = 0);

  const state::Tables& tables() const { return tables_; }
  const state::TableRecord* Find(Oid table) const;

  // Adds or replaces the record of a table, or with nothing removes it.
  void Set(Oid table, const std::optional<state::TableRecord>& record);

  bool is_captured() const { return capture_table_ != 0; }
  bool IsRecord(const cdc::Change& change) const {
    return change.table != nullptr && change.table->oid == capture_table_;
  }

  // The latest snapshot LSN of any table. No copy contains a transaction that commits at or after
  // it.
  Lsn newest_snapshot() const { return newest_snapshot_; }

  // Visits the records, row changes and truncations in `changes` that the target still needs. It
  // leaves out the row changes of a table that is yet to be copied.
  //
  // `commit_lsn` is empty for a transaction that has not committed yet. That one must commit after
  // newest_snapshot(). Returns Outdated() for a table that joined the publication after `listed`,
  // because it may have to be copied first; with capture, such a table is left out until a record
  // tells of it.
  absl::Status ForEach(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                       cdc::Changes::Visitor visit) const;

  // Checks that `plan` is a safe destination for `table`. Refuses if, after renames, the target
  // table holds the rows of another source table. Also refuses if pgbarge created the target table
  // and a replica trigger or rule is enabled on both ends, since it would fire twice.
  absl::Status CheckDestination(const cdc::Table& table, const TablePlan& plan) const;

 private:
  absl::StatusOr<bool> TargetLacks(const cdc::Table& table, std::optional<Lsn> commit_lsn,
                                   bool is_truncated) const;

  state::Tables tables_;
  std::map<catalog::TableName, Lsn> by_name_;
  std::map<Oid, std::pair<Oid, catalog::TableName>> by_target_;  // The source's table.
  std::set<Oid> ignored_;
  Oid capture_table_;
  Lsn listed_;
  Lsn newest_snapshot_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_SYNC_FILTER_H_
