#include "lib/apply/plan/shares.h"

#include "lib/apply/plan/testing.h"
#include "lib/base/testing.h"

namespace pgbarge::apply::shares_test {
namespace {

using ::testing::ElementsAre;

constexpr Oid kInt4 = 23;
constexpr Oid kNumeric = 1700;

class SharesTest : public ::testing::Test, public TestOperations {
 protected:
  SharesTest() {
    plan_.key = {{.type = {.base = {.oid = kInt4}}, .equals_sql = "OPERATOR(pg_catalog.=)"}};
  }

  // Returns which of five writers gets the row with `key`.
  size_t WriterOf(const std::string& key, char format) {
    std::string message =
        absl::StrCat("I0000N", absl::string_view("\0\1", 2), std::string(1, format));
    AppendBigEndian(static_cast<uint32_t>(key.size()), message);
    message += key;
    const cdc::Change change = {
        .table = &table_,
        .new_row = std::get<proto::Insert>(Must(proto::Decode(message, {}))).new_row};
    std::vector<size_t> writers;
    for (const state::Share& share : Divide({{.table = 1, .bytes = 1, .can_split = true}}, 5)) {
      if (IsInShare(change, share)) writers.push_back(share.writer);
    }
    EXPECT_EQ(writers.size(), 1);
    return writers.at(0);
  }

  cdc::Table table_ = {
      .oid = 1,
      .columns = {{.name = "id", .type_oid = kInt4, .is_key = true, .type = cdc::ValueType::kInt}}};
  TablePlan plan_ = Plan("t", Matching::kUniqueKey, 1);
};

// Stored shares depend on these results, so they must never change.
TEST_F(SharesTest, KeyHasTheSameWriterInEveryReleaseAndFormat) {
  std::string writers;
  for (uint32_t id = 0; id < 20; ++id) {
    std::string binary;
    AppendBigEndian(id, binary);
    EXPECT_EQ(WriterOf(binary, 'b'), WriterOf(absl::StrCat(id), 't'));
    absl::StrAppend(&writers, WriterOf(binary, 'b'));
  }
  EXPECT_EQ(writers, "13130242313024241313");
}

TEST_F(SharesTest, LargeTablesAreSplitAndTheOthersBalanced) {
  const std::vector<state::Share> shares = Divide(
      {{1, 1000, true}, {2, 500, false}, {3, 300, false}, {4, 250, false}, {5, 10, true}}, 2);
  EXPECT_THAT(shares[0].whole_tables, ElementsAre(2, 5));
  EXPECT_THAT(shares[1].whole_tables, ElementsAre(3, 4));
  for (const state::Share& share : shares) EXPECT_THAT(share.split_tables, ElementsAre(1));
}

TEST_F(SharesTest, TableIsSplitOnlyIfEqualKeysHaveEqualBytes) {
  EXPECT_TRUE(CanSplit(table_, plan_));
  plan_.key[0].type.base.oid = kNumeric;
  EXPECT_FALSE(CanSplit(table_, plan_));
  table_.columns[0].type_oid = kNumeric;
  EXPECT_FALSE(CanSplit(table_, plan_));
  table_.columns[0].type_oid = plan_.key[0].type.base.oid = catalog::kText.oid;
  EXPECT_TRUE(CanSplit(table_, plan_));
  plan_.key[0].target.collation = "ignores_case";
  EXPECT_FALSE(CanSplit(table_, plan_));
}

}  // namespace
}  // namespace pgbarge::apply::shares_test
