// Reads the catalogs to make a TablePlan for each table in the stream, and caches the plans.
#ifndef PGBARGE_LIB_APPLY_PLAN_PLAN_CACHE_H_
#define PGBARGE_LIB_APPLY_PLAN_PLAN_CACHE_H_

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "lib/apply/plan/operation.h"
#include "lib/apply/plan/policy.h"
#include "lib/apply/plan/sync_filter.h"
#include "lib/pg/shared_connection.h"

namespace pgbarge::apply {

// Plans each table definition that the stream sends, once. The pointers that it returns are valid
// until Forget().
class PlanCache {
 public:
  // `free_target` is called before the cache uses `target`.
  PlanCache(pg::SharedConnection& source, pg::Connection& target,
            std::function<absl::Status()> free_target, bool binary, Policy policy,
            const SyncFilter& filter)
      : source_(source),
        target_(target),
        free_target_(std::move(free_target)),
        binary_(binary),
        policy_(std::move(policy)),
        filter_(filter) {}

  // Returns the plan of `table`. Null if it is not planned yet, or if the target cannot accept its
  // changes.
  const TablePlan* Find(const cdc::Table* table) const;

  // Plans those of `tables` that have no plan yet, in a fixed number of round trips.
  absl::Status Plan(std::vector<const cdc::Table*> tables);
  absl::Status PlanTablesOf(absl::Span<const Operation> operations);
  // Sets the plan of a row change whose table has been through PlanTablesOf(). Fails if the target
  // cannot accept the change.
  absl::Status Prepare(Operation& operation) const;

  // Returns the query that fails with state::kTableAltered unless `plans` still match the target's
  // tables. Returns none if `plans` is empty.
  static std::vector<pg::Request> ValidityChecks(absl::Span<const TablePlan* const> plans);
  // Returns the statements that lock the tables of `plans`, and then check them. Unless `all`, it
  // takes only those of a less privileged role, whose new code would otherwise run with our rights.
  static std::vector<pg::Request> LockedChecks(std::vector<const TablePlan*> plans, bool all);

  // Returns the barrier that applies the TRUNCATE in `change`.
  absl::StatusOr<const Barrier*> Truncation(const cdc::Change& change);

  // Drops all plans, so that the catalogs are read again.
  void Forget();

 private:
  absl::Status MakePlans(pg::Connection& source, const std::vector<const cdc::Table*>& tables);
  absl::StatusOr<pg::Result> FindDestinations(const std::vector<const cdc::Table*>& tables,
                                              std::vector<Destination>& destinations);

  pg::SharedConnection& source_;
  pg::Connection& target_;
  std::function<absl::Status()> free_target_;
  bool binary_;
  Policy policy_;
  const SyncFilter& filter_;
  absl::node_hash_map<const cdc::Table*, absl::StatusOr<TablePlan>> plans_;
  // By the tables, and whether their identities restart.
  std::map<std::pair<std::vector<const cdc::Table*>, bool>, Barrier> truncations_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_PLAN_CACHE_H_
