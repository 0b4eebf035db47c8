// Makes the check of table plans cheap where each source transaction gets a commit of its own.
#ifndef PGBARGE_LIB_APPLY_COMMIT_CHECKS_H_
#define PGBARGE_LIB_APPLY_COMMIT_CHECKS_H_

#include <set>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/table_plan.h"
#include "lib/pg/connection.h"

namespace pgbarge::apply {

// Reading the catalog takes the target longer than writing a few rows. It is needless if no other
// transaction has written anything there since the last check, which the target can tell from its
// transaction IDs.
class CommitChecks {
 public:
  explicit CommitChecks(const pg::Connection& target) : target_(target) {}

  // Returns what does the work of PlanCache::ValidityChecks() for the `written` plans, as the last
  // statement of a transaction that has written.
  std::vector<pg::Request> For(absl::Span<const TablePlan* const> written);
  // Call it before plans are destroyed.
  void Forget() { plans_.clear(); }

 private:
  const pg::Connection& target_;
  std::set<const TablePlan*> plans_;  // Those of recent transactions, which are checked together.
  uint64_t version_ = 0;              // Changes whenever `plans_` gains one.
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_COMMIT_CHECKS_H_
