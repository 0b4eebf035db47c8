#include "lib/apply/deferred_work.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "lib/apply/sql/deferrable.h"

namespace pgbarge::apply {

void DeferredWork::Record(const Operation& operation, Sender& sender) {
  owes_triggers_ |= operation.fires_replica_triggers();
  const TablePlan* plan = operation.plan;
  if (plan == nullptr || !plan->tracks_rows() || absl::c_linear_search(unchecked_, plan)) return;
  unchecked_.push_back(plan);
  if (!std::exchange(has_tracking_table_, true)) {
    for (std::string& sql : StartTrackingSql()) sender.SendFirst(std::move(sql));
  }
  if (plan->runs_as_owner) sender.SendFirst(ShareTrackingSql(plan->target.owner.role));
}

std::optional<Barrier> DeferredWork::TakeAtEndOfSourceTransaction(bool checks) {
  std::optional<Barrier> barrier = checks ? TakeCheck() : std::nullopt;
  if (!std::exchange(owes_triggers_, false)) return barrier;
  if (!barrier) barrier.emplace();
  barrier->statements = {"SET CONSTRAINTS ALL IMMEDIATE", "SET CONSTRAINTS ALL DEFERRED"};
  barrier->description = barrier->statements.front();
  return barrier;
}

std::optional<Barrier> DeferredWork::TakeCheck() {
  if (unchecked_.empty()) return std::nullopt;
  return Barrier{.to_check = std::exchange(unchecked_, {})};
}

}  // namespace pgbarge::apply
