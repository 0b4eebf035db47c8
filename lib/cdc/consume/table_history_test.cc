#include "lib/cdc/consume/table_history.h"

#include "lib/base/testing.h"
#include "lib/cdc/consume/state.h"

namespace pgbarge::cdc {
namespace {

constexpr Oid kLeaf = 7;

// The signature has the files, the membership, the columns' xmins, and the names by type.
source::SurveyedTable Leaf(const std::string& signature, Oid toast = 0, int last_default = 0) {
  return {.signature = signature,
          .sent_as = kLeaf,
          .member = 1,
          .toast = toast,
          .last_default = last_default};
}

Sync Altered(const source::SurveyedTable& before, const source::SurveyedTable& now) {
  return CompareLeaves(kLeaf, before, now, /*has_all_tables=*/false).altered;
}

TEST(CompareLeavesTest, OnlyDdlThatChangesValuesCallsForRows) {
  const auto before = Leaf("1 1 1 9:a,b", 5);
  EXPECT_EQ(Altered(before, Leaf("1 1 2 9:a,b,c", 5)), Sync::kNone);
  EXPECT_EQ(Altered(before, Leaf("1 1 2 9:a,c", 5)), Sync::kNone);
  EXPECT_EQ(Altered(before, Leaf("1 1 2 9:a,,c", 5)), Sync::kNone);
  EXPECT_EQ(Altered(before, Leaf("2 1 2 9:a,b", 5)), Sync::kNone);
  EXPECT_EQ(Altered(before, Leaf("1 1 2 9:a,b,c", 5, 3)), Sync::kAgain);
  EXPECT_EQ(Altered(before, Leaf("2 1 2 9:a,b,c", 5)), Sync::kAgain);
  EXPECT_EQ(Altered(before, Leaf("2 1 2 9:a,b", 6)), Sync::kStale);
  EXPECT_EQ(Altered(before, Leaf("1 1 2 9:b,a", 5)), Sync::kStale);
  EXPECT_EQ(Altered(before, Leaf("1 1 2 9:a,,b", 5)), Sync::kStale);
  EXPECT_EQ(Altered(Leaf("1 1 1 9:a 8:x x8:1"), Leaf("1 1 1 9:a 8:x,y x8:1,2")), Sync::kNone);
  EXPECT_EQ(Altered(Leaf("1 1 1 9:a 8:x x8:1"), Leaf("1 1 1 9:a 8:y x8:2")), Sync::kStale);
}

TEST(CompareLeavesTest, OnlyAnUnlistedTableCanLeaveUnseen) {
  auto before = Leaf("1 1 1 9:a");
  auto moved = Leaf("1 2 1 9:a");
  EXPECT_FALSE(CompareLeaves(kLeaf, before, moved, false).may_have_left);
  before.member = moved.member = 0;
  EXPECT_TRUE(CompareLeaves(kLeaf, before, moved, false).may_have_left);
  EXPECT_FALSE(CompareLeaves(kLeaf, before, moved, true).may_have_left);
}

TEST(ConsumerStateTest, ReadsWhatItWritesAndRefusesTheRest) {
  const ConsumerState state = {.publication = "p\xff",
                               .members = {{1, 2, "table t"}},
                               .position = Lsn(uint64_t{1} << 40),
                               .tables = {{kLeaf, Leaf("s", 5)}},
                               .pending = {{kLeaf, Sync::kStale}},
                               .former_names = {{{"s", "t"}, 3}},
                               .left_out = {4}};
  const absl::StatusOr<ConsumerState> read = ConsumerState::Parse(state.ToString());
  ASSERT_OK(read.status());
  EXPECT_EQ(read->ToString(), state.ToString());
  EXPECT_EQ(read->tables, state.tables);
  EXPECT_THAT(ConsumerState::Parse("{").status().message(), ::testing::HasSubstr("damaged"));
  EXPECT_THAT(ConsumerState::Parse(R"({"format": 2})").status().message(),
              ::testing::HasSubstr("newer"));
}

}  // namespace
}  // namespace pgbarge::cdc
