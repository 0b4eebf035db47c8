// Divides the changes of a batch among several writers, by table and key. Does no I/O.
#ifndef PGBARGE_LIB_APPLY_PLAN_SHARES_H_
#define PGBARGE_LIB_APPLY_PLAN_SHARES_H_

#include <functional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "lib/apply/plan/table_plan.h"
#include "lib/cdc/change.h"
#include "lib/state/writers.h"

namespace pgbarge::apply {

// Whether the rows of `table` can go to different writers, as long as no key changes. That takes a
// key with an integer, a uuid or a text that the target tells apart by its bytes.
bool CanSplit(const cdc::Table& table, const TablePlan& plan);

// What a batch has of one source table.
struct TableLoad {
  Oid table = 0;
  uint64_t bytes = 0;
  bool can_split = false;
};

// Returns a share for each of `writers`. Large tables are split if they can be. Each other table
// goes whole to the writer that has the least.
std::vector<state::Share> Divide(std::vector<TableLoad> tables, size_t writers);

// Whether the row change is in `share`. A share is stored, so the answer depends only on what the
// source sends, and not on its format, on the target, or on the release of pgbarge.
bool IsInShare(const cdc::Change& change, const state::Share& share);

// Those of some changes for which a predicate holds.
class SomeChanges : public cdc::Changes {
 public:
  SomeChanges(const cdc::Changes& all, std::function<bool(const cdc::Change&)> keeps)
      : all_(all), keeps_(std::move(keeps)) {}

  absl::Status ForEach(Visitor visit) const override {
    return all_.ForEach([&](const cdc::Change& change) {
      return keeps_(change) ? visit(change) : absl::OkStatus();
    });
  }
  uint64_t byte_size() const override { return all_.byte_size(); }

 private:
  const cdc::Changes& all_;
  std::function<bool(const cdc::Change&)> keeps_;
};

}  // namespace pgbarge::apply

#endif  // PGBARGE_LIB_APPLY_PLAN_SHARES_H_
