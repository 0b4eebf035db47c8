#ifndef PGBARGE_LIB_APPLY_PLANNER_H_
#define PGBARGE_LIB_APPLY_PLANNER_H_

#include <memory>
#include <set>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/apply/operation.h"

namespace pgbarge::apply {

// Turns changes into operations, planning each table definition when it first comes.
class Planner {
 public:
  Planner(pg::Connection& source, pg::Connection& target, bool binary)
      : source_(source), target_(target), binary_(binary) {}

  // An error if the target cannot take the change. The operation borrows the change's rows, and
  // lasts no longer than until Forget().
  absl::StatusOr<Operation> Prepare(const cdc::Change& change, Lsn commit_lsn);

  // Whether a change that was prepared touches a table with a replica trigger or rule.
  bool RunsReplicaActions(const cdc::Change& change) const;

  // Makes it read the catalogs afresh.
  void Forget();

 private:
  absl::StatusOr<const TablePlan*> PlanOf(const cdc::Table& table);
  absl::StatusOr<const std::string*> TruncateSql(const cdc::Change& change);

  pg::Connection& source_;
  pg::Connection& target_;
  bool binary_;
  absl::flat_hash_map<const cdc::Table*, std::unique_ptr<TablePlan>> plans_;
  std::set<std::string> truncate_statements_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLANNER_H_
