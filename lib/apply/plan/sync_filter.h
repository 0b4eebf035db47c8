// Drops the streamed changes that a table's initial copy already contains.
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
  // `ignored`, whose changes are dropped.
  SyncFilter(const state::Tables& tables, Lsn listed, std::set<Oid> ignored);

  // The latest snapshot LSN of any table. No copy contains a transaction that commits at or after
  // it.
  Lsn newest_snapshot() const { return newest_snapshot_; }

  // Visits the row changes and truncations in `changes` that the target still needs.
  //
  // `commit_lsn` is empty for a transaction that has not committed yet. That one must commit after
  // newest_snapshot(). Returns Outdated() for a table that joined the publication after `listed`,
  // because it may have to be copied first.
  absl::Status ForEach(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                       cdc::Changes::Visitor visit) const;

  // Checks that `plan` is a safe destination for `table`. Refuses if, after renames, the target
  // table holds the rows of another source table. Also refuses if pgbarge created the target table
  // and a replica trigger or rule is enabled on both ends, since it would fire twice.
  absl::Status CheckDestination(const cdc::Table& table, const TablePlan& plan) const;

 private:
  absl::StatusOr<bool> TargetLacks(const cdc::Table& table, std::optional<Lsn> commit_lsn) const;

  absl::flat_hash_map<Oid, Lsn> by_oid_;
  std::map<catalog::TableName, Lsn> by_name_;
  std::map<Oid, std::pair<Oid, catalog::TableName>> by_target_;  // The source's table.
  std::set<Oid> created_;
  std::set<Oid> ignored_;
  Lsn listed_;
  Lsn newest_snapshot_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_SYNC_FILTER_H_
