#include "lib/apply/schedule.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "lib/base/testing.h"

namespace pgbarge::apply {
namespace {

using Kind = Operation::Kind;

TablePlan Plan(const std::string& name, std::vector<Oid> leaves, bool has_trigger = false) {
  return {.target = {.name = {"public", name},
                     .leaves = std::move(leaves),
                     .has_replica_actions = has_trigger},
          .columns = {ColumnPlan()}};
}

class ScheduleTest : public ::testing::Test {
 protected:
  void Add(Kind kind, const TablePlan* plan, int count = 1) {
    operations_.insert(operations_.end(), count, {.kind = kind, .plan = plan});
  }

  // A COPY as "a*20", and statements as "a0", with the operation's place in source order.
  std::string Batched() const {
    std::string text;
    for (const Step& step : ScheduleBatched(operations_)) {
      for (const Operation* operation : step.operations) {
        absl::StrAppend(&text,
                        operation->plan != nullptr ? operation->plan->target.name.name : "T");
        if (step.copy) {
          absl::StrAppend(&text, "*", step.operations.size(), " ");
          break;
        }
        absl::StrAppend(&text, operation - operations_.data(), " ");
      }
    }
    return text;
  }

  const TablePlan a_ = Plan("a", {1});
  const TablePlan b_ = Plan("b", {2});
  std::vector<Operation> operations_;
};

TEST_F(ScheduleTest, InterleavedInsertsBecomeOneCopyForEachTable) {
  for (int i = 0; i < 20; ++i) {
    Add(Kind::kInsert, &a_);
    Add(Kind::kInsert, &b_);
  }
  EXPECT_EQ(Batched(), "a*20 b*20 ");
}

TEST_F(ScheduleTest, EachTableKeepsItsOrder) {
  Add(Kind::kDelete, &a_);
  Add(Kind::kUpdate, &b_);
  Add(Kind::kInsert, &a_, 1000);
  Add(Kind::kUpdate, &a_);
  Add(Kind::kInsert, &a_);
  EXPECT_EQ(Batched(), "a0 a*1000 a1002 a1003 b1 ");
}

TEST_F(ScheduleTest, NothingCrossesATruncateOrATrigger) {
  const TablePlan triggered = Plan("t", {3}, /*has_trigger=*/true);
  for (const TablePlan* barrier : {static_cast<const TablePlan*>(nullptr), &triggered}) {
    Add(Kind::kInsert, &a_, 20);
    Add(barrier == nullptr ? Kind::kTruncate : Kind::kInsert, barrier);
  }
  Add(Kind::kInsert, &a_, 20);
  EXPECT_EQ(Batched(), "a*20 T20 a*20 t41 a*20 ");
}

TEST_F(ScheduleTest, PlansThatShareRowsKeepSourceOrder) {
  const TablePlan parent = Plan("p", {1, 2});
  Add(Kind::kInsert, &a_);
  Add(Kind::kUpdate, &parent);
  Add(Kind::kDelete, &a_);
  EXPECT_EQ(Batched(), "a0 p1 a2 ");
}

}  // namespace
}  // namespace pgbarge::apply
