#ifndef PGBARGE_LIB_APPLY_PLAN_PLAN_CACHE_H_
#define PGBARGE_LIB_APPLY_PLAN_PLAN_CACHE_H_

#include <map>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/apply/plan/operation.h"
#include "lib/apply/plan/policy.h"
#include "lib/apply/plan/sync_filter.h"

namespace pgbarge::apply {

// Plans each table definition once. What it returns lasts until Forget().
class Planner {
 public:
  Planner(pg::Connection& source, pg::Connection& target, bool binary, Policy policy,
          const SyncFilter& filter)
      : source_(source),
        target_(target),
        binary_(binary),
        policy_(std::move(policy)),
        filter_(filter) {}

  // Null unless the table has been planned, and the target can take its changes.
  const TablePlan* Find(const cdc::Table* table) const;

  // Plans all tables that are new among `operations`, in a fixed number of round trips.
  absl::Status PlanTablesOf(absl::Span<const Operation> operations);
  // After that, sets a row change's plan. An error if the target cannot take the change.
  absl::Status Prepare(Operation& operation) const;

  static pg::Request CurrencyRequest(absl::Span<const TablePlan* const> plans);
  // Given its result: Aborted if one of the tables has been altered on the target since it was
  // planned.
  static absl::Status CheckCurrent(absl::Span<const TablePlan* const> plans,
                                   const pg::Result& result);

  // The barrier for a TRUNCATE.
  absl::StatusOr<const Barrier*> Truncation(const cdc::Change& change);

  // Makes it read the catalogs afresh.
  void Forget();

 private:
  absl::Status Plan(std::vector<const cdc::Table*> tables);

  pg::Connection& source_;
  pg::Connection& target_;
  bool binary_;
  Policy policy_;
  const SyncFilter& filter_;
  absl::node_hash_map<const cdc::Table*, absl::StatusOr<TablePlan>> plans_;
  // By the tables, and whether their identities restart.
  std::map<std::pair<std::vector<const cdc::Table*>, bool>, Barrier> truncations_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_PLAN_CACHE_H_
