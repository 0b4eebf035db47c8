// The steps that Merge() makes. merge_model_test.cc checks what they do to a table.
#include "lib/apply/plan/merge.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "lib/apply/plan/step_parts.h"
#include "lib/apply/plan/testing.h"
#include "lib/base/testing.h"

namespace pgbarge::apply {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

class MergeTest : public ::testing::Test, public TestOperations {
 protected:
  // As in "a update 1,x 2,y". A row is its new values, or the key for a delete. A resolving step
  // ends in "?".
  std::vector<std::string> Steps(MergeOptions options = {}) const {
    std::vector<std::string> steps;
    const Schedule schedule = Merge(operations, options);
    for (const Step& step : schedule.steps) {
      if (step.kind == Step::Kind::kBarrier) {
        steps.emplace_back("barrier");
        continue;
      }
      constexpr std::array kVerbs = {" delete", " vacated", " cancel", " update", " insert"};
      std::string text = step.plan()->target.name.name + kVerbs.at(static_cast<size_t>(step.kind));
      if (step.rekey != Step::Rekey::kNone)
        text += step.rekey == Step::Rekey::kInPlace ? "-key" : "-move";
      for (const Row* row : step.by_copy ? absl::Span<const Row* const>() : step.rows) {
        absl::StrAppend(&text, " ",
                        step.kind <= Step::Kind::kVacatedKey
                            ? ValuesOf(row->first().key_row())[0]
                            : absl::StrJoin(NewValuesOf(*row), ","));
      }
      if (step.by_copy) absl::StrAppend(&text, " by copy ", step.rows.size());
      steps.push_back(text + (step.resolving ? "?" : ""));
    }
    return steps;
  }

  void InsertMany(const TablePlan& plan, int first, int count) {
    for (int id = first; id < first + count; ++id) Insert(plan, {absl::StrCat(id), "x"});
  }

  TablePlan a_ = Plan("a", Matching::kUniqueKey, 2);
  TablePlan b_ = Plan("b", Matching::kUniqueKey, 2);
};

TEST_F(MergeTest, InterleavedTablesGetOneStepOfEachKind) {
  for (int round = 0; round < 20; ++round) {
    InsertMany(a_, 100 + round, 1);
    Update(b_, {"1", absl::StrCat(round)});
    Update(a_, {absl::StrCat(round % 2), absl::StrCat(round)});
  }
  Delete(b_, {"2", kNull});
  EXPECT_THAT(Steps(), ElementsAre("a update 0,18 1,19", "b delete 2", "b update 1,19",
                                   "a insert by copy 20"));
}

TEST_F(MergeTest, DeleteAndInsertNeverBecomeAnUpdate) {
  Update(a_, {"1", "x"});
  Delete(a_, {"1", kNull});
  Insert(a_, {"1", "y"});
  Update(a_, {"1", "z"});
  EXPECT_THAT(Steps(), ElementsAre("a delete 1", "a insert 1,z"));
}

TEST_F(MergeTest, InsertThatIsDeletedAgainIsStillProbed) {
  Insert(a_, {"1", "x"});
  Delete(a_, {"1", kNull});
  EXPECT_THAT(Steps(), ElementsAre("a cancel 1,x"));
}

TEST_F(MergeTest, SecondInsertOfALiveKeyIsNotHidden) {
  Insert(a_, {"1", "x"});
  Insert(a_, {"1", "y"});
  Delete(a_, {"1", kNull});
  EXPECT_THAT(Steps(), ElementsAre("a insert 1,x 1,y", "a delete 1"));
}

TEST_F(MergeTest, UnchangedToastMergesColumnByColumn) {
  const TablePlan wide = Plan("w", Matching::kUniqueKey, 4);
  Update(wide, {"1", "a", "b", kUnchanged});
  Update(wide, {"1", kUnchanged, kNull, kUnchanged});
  Update(wide, {"1", kUnchanged, kUnchanged, kUnchanged});
  EXPECT_THAT(Steps(), ElementsAre("w update 1,a,NULL,UNCHANGED"));
}

TEST_F(MergeTest, OldKeyAloneIsNoKeyChange) {
  Insert(a_, {"1", "x"});
  Update(a_, {kUnchanged, "y"}, {"1", kNull});
  EXPECT_THAT(Steps(), ElementsAre("a insert 1,y"));
}

TEST_F(MergeTest, KeyChangesShareAStep) {
  Update(a_, {"8", "x"}, {"2", kNull});
  Update(a_, {"9", "x"}, {"1", kNull});
  Update(a_, {"9", "y"});
  Insert(a_, {"1", "z"});
  EXPECT_THAT(Steps(), ElementsAre("a update-key 9,y 8,x", "a insert 1,z"));
}

TEST_F(MergeTest, ChainOfKeysIsMovedOnceItsEndIsFree) {
  Update(a_, {"4", "c"}, {"3", kNull});
  Update(a_, {"3", "b"}, {"2", kNull});
  Update(a_, {"2", "a"}, {"1", kNull});
  EXPECT_THAT(Steps(), ElementsAre("a update-key 4,c", "a update-move 2,a 3,b"));
}

TEST_F(MergeTest, SwapsShareAStepAndTheirSpareKeyIsProbed) {
  for (const auto& [one, other] : {std::pair("1", "2"), std::pair("3", "4")}) {
    Update(a_, {"0", kUnchanged}, {one, kNull});
    Update(a_, {one, kUnchanged}, {other, kNull});
    Update(a_, {other, kUnchanged}, {"0", kNull});
  }
  EXPECT_THAT(Steps(),
              ElementsAre("a vacated 0 0",
                          "a update-move 2,UNCHANGED 1,UNCHANGED 4,UNCHANGED 3,UNCHANGED"));
}

TEST_F(MergeTest, UpdateOfAKeyThatWasGivenUpIsNotHidden) {
  Update(a_, {"2", "x"}, {"1", kNull});
  Update(a_, {"1", "y"});
  EXPECT_THAT(Steps(), ElementsAre("a update-key 2,x", "a update 1,y"));
}

TEST_F(MergeTest, InsertsAreSortedUnlessTheirOrderShows) {
  b_.fills_volatile_defaults = true;
  for (const TablePlan* plan : {&a_, &b_}) {
    Insert(*plan, {"10", "x"});
    Insert(*plan, {"9", "x"});
  }
  EXPECT_THAT(Steps(), ElementsAre("a insert 9,x 10,x", "b insert 10,x 9,x"));
}

TEST_F(MergeTest, EveryUniqueValueCanBeKept) {
  TablePlan tagged = Plan("t", Matching::kUniqueKey, 3);
  tagged.constraints.immediate.emplace_back();
  tagged.is_constrained = {true, true, false};
  Insert(tagged, {"1", "a", "x"});
  Update(tagged, {"1", "a", "y"});
  Update(tagged, {"1", "b", "y"});
  Delete(tagged, {"1", kNull, kNull});
  EXPECT_THAT(Steps(), ElementsAre("t cancel 1,b,y"));
  EXPECT_THAT(Steps({.writes_every_value = true}),
              ElementsAre("t insert 1,a,y", "t update 1,b,y", "t delete 1"));
}

TEST_F(MergeTest, WithoutAUniqueKeyAKeyChangeIsABarrierForItsOwnTable) {
  a_ = Plan("a", Matching::kKeyWithoutIndex, 2);
  Update(b_, {"1", "x"});
  Insert(a_, {"1", "x"});
  Update(a_, {"2", kUnchanged}, {"1", kNull});
  Insert(a_, {"1", "y"});
  Update(b_, {"1", "y"});
  EXPECT_THAT(Steps(), ElementsAre("a insert 1,x", "a update-key 2,UNCHANGED", "b update 1,y",
                                   "a insert 1,y"));
}

TEST_F(MergeTest, OnlyATablesLargestInsertTakesACopy) {
  a_ = Plan("a", Matching::kKeyWithoutIndex, 2);
  for (const int count : {20, 30, 25}) {
    InsertMany(a_, 100 * count, count);
    Update(a_, {absl::StrCat(-count), "x"}, {absl::StrCat(count), kNull});
  }
  EXPECT_THAT(Steps(), ::testing::Contains(::testing::HasSubstr("by copy")).Times(1));
  EXPECT_THAT(Steps(), ::testing::Contains("a insert by copy 30"));
}

TEST_F(MergeTest, NothingCrossesATriggerOrABarrier) {
  b_.target.has_replica_triggers = true;
  const Barrier truncate;
  Update(a_, {"1", "x"});
  Insert(b_, {"1", "x"});
  Delete(b_, {"1", kNull});
  Update(a_, {"1", "y"});
  operations.push_back({.kind = Operation::Kind::kBarrier});  // Nothing to do.
  Update(a_, {"1", "z"});
  operations.push_back({.kind = Operation::Kind::kBarrier, .barrier = &truncate});
  Insert(a_, {"1", "x"});
  EXPECT_THAT(Steps(), ElementsAre("a update 1,x", "b insert 1,x", "b delete 1", "a update 1,z",
                                   "barrier", "a insert 1,x"));
}

TEST_F(MergeTest, TwoPlansForTheSameRowsKeepTheirOrder) {
  b_.target.leaves = {b_.target.oid, a_.target.oid};
  Insert(a_, {"1", "x"});
  Delete(b_, {"1", kNull});
  Insert(a_, {"1", "y"});
  EXPECT_THAT(Steps(), ElementsAre("a insert 1,x", "b delete 1", "a insert 1,y"));
}

TEST_F(MergeTest, KeylessRowsFollowTheirValues) {
  const TablePlan bag = Plan("bag", Matching::kWholeRow, 2);
  Update(bag, {"2", kUnchanged}, {"1", "x"});
  Update(bag, {"3", "y"}, {"2", "x"});
  Update(bag, {"5", "x"}, {"4", "x"});
  Delete(bag, {"5", "x"});
  Insert(bag, {"6", "x"});
  Insert(bag, {"6", "x"});
  Delete(bag, {"6", "x"});
  EXPECT_THAT(Steps(), ElementsAre("bag delete 4", "bag update 3,y", "bag insert 6,x"));
}

TEST_F(MergeTest, OneConflictLeavesTheOtherRowsInOneCopy) {
  InsertMany(a_, 0, 100);
  operations[10].conflict_mode = Operation::ConflictMode::kResolve;
  EXPECT_THAT(Steps(), ElementsAre("a insert 10,x?", "a insert by copy 99"));
}

TEST_F(MergeTest, ConflictsInEveryOtherRowShareAStep) {
  a_.constraints.immediate.emplace_back();
  InsertMany(a_, 0, 100);
  for (size_t i = 0; i < 100; i += 2)
    operations[i].conflict_mode = Operation::ConflictMode::kResolve;
  EXPECT_THAT(Steps(), SizeIs(1));
}

TEST_F(MergeTest, StepsAreCutIntoPartsExceptWhereAllRowsMustGoTogether) {
  InsertMany(a_, 10, 5);
  Update(b_, {"0", "x"}, {"1", kNull});
  Update(b_, {"1", "x"}, {"2", kNull});
  Update(b_, {"2", "x"}, {"3", kNull});
  const Schedule schedule = Merge(operations);
  std::vector<size_t> parts;
  for (StepCursor cursor(schedule.steps); !cursor.is_at_end();)
    parts.push_back(CountRows(cursor.TakeRowsToWrite(2)));
  EXPECT_THAT(parts, ElementsAre(3, 2, 2, 1));
}

}  // namespace
}  // namespace pgbarge::apply
