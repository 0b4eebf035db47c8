#include "lib/tablesync/rehearsal.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace pgbarge::tablesync::rehearsal_test {
namespace {

using Rounds = std::vector<std::set<size_t>>;

// A schema, three tables in it, a grant on the last, and a foreign key between the last two.
SchemaPlan ThreeTables() {
  using enum state::Stage;
  return {.steps = {{kSchema}, {kSchema}, {kSchema}, {kSchema}, {kRest}, {kForeignKeys}},
          .needs = {{}, {{0}}, {{0}}, {{0}}, {{3}}, {{2, 3}}}};
}

TEST(RehearsalTest, ASmallSchemaTakesOneRound) {
  EXPECT_EQ(PlanRounds(ThreeTables(), 10, Rehearsal::kBeforeCopy), (Rounds{{0, 1, 2, 3, 4, 5}}));
}

TEST(RehearsalTest, EachRoundRepeatsWhatItsStepsNeed) {
  EXPECT_EQ(PlanRounds(ThreeTables(), 4, Rehearsal::kEverything),
            (Rounds{{0, 1, 2, 3}, {0, 3, 4}, {0, 2, 3, 5}}));
}

TEST(RehearsalTest, BeforeACopyLaterRoundsAreOnlyForLateSteps) {
  EXPECT_EQ(PlanRounds(ThreeTables(), 2, Rehearsal::kEverything), (Rounds{{0, 1}, {0, 2}, {0, 3}}));
  EXPECT_EQ(PlanRounds(ThreeTables(), 2, Rehearsal::kBeforeCopy), (Rounds{{0, 1}}));
}

TEST(RehearsalTest, NothingTouchesATableThatIsInUse) {
  SchemaPlan plan = ThreeTables();
  plan.needs[3].has_existing_table = true;
  EXPECT_EQ(PlanRounds(plan, 10, Rehearsal::kEverything), (Rounds{{0, 1, 2}}));
}

}  // namespace
}  // namespace pgbarge::tablesync::rehearsal_test
