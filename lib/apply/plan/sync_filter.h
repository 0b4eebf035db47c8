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

// Which of the stream's changes the target lacks: a table's copy has those before its snapshot.
class SyncFilter {
 public:
  // `tables` must have all that the source published at position `listed`, but for `ignored`.
  SyncFilter(const state::Tables& tables, Lsn listed, std::set<Oid> ignored);

  // The position from which no change is left out.
  Lsn newest_snapshot() const { return newest_snapshot_; }

  // Visits those that the target lacks.
  //
  // `commit_lsn` is 0/0 for an early part, which must commit after newest_snapshot(). Outdated
  // for a table that is published since `listed`, as it may have to be copied first.
  absl::Status ForEach(const cdc::Changes& changes, std::optional<Lsn> commit_lsn,
                       cdc::Changes::Visitor visit) const;

  // Refuses to put a table's changes among the rows of another, whose name it has taken; and to
  // fire a trigger on them that a cutover has brought from the source, where it has fired already.
  absl::Status CheckDestination(const cdc::Table& table, const TablePlan& plan) const;

 private:
  absl::StatusOr<bool> Has(const cdc::Table& table, std::optional<Lsn> commit_lsn) const;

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
