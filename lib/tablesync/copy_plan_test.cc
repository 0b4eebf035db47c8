#include "lib/tablesync/copy_plan.h"

#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "lib/base/testing.h"

namespace pgbarge::tablesync {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class CopyPlanTest : public ::testing::Test {
 protected:
  static constexpr Oid kInt4 = 23;
  static constexpr Oid kInt8 = 20;

  CopyPlanTest() {
    for (catalog::Catalog* side : {&source_, &target_}) {
      side->types[kInt4] = {.base_sql = "int4", .binary_form = "\"int4\""};
      side->types[kInt8] = {.base_sql = "int8", .binary_form = "\"int8\""};
      TableOn(*side) = {
          .name = table_.name,
          .kind = catalog::Table::Kind::kOrdinary,
          .columns = {{.name = "id", .type_oid = kInt4}, {.name = "a\"), b", .type_oid = kInt4}}};
    }
  }

  catalog::Table& TableOn(catalog::Catalog& side) const { return side.tables[table_.name]; }
  absl::StatusOr<CopyPlan> Plan() const { return PlanColumns(table_, source_, target_, {}); }

  source::PublishedTable table_ = {.name = {"s", "t\"; --"}};
  catalog::Catalog source_;
  catalog::Catalog target_;
};

TEST_F(CopyPlanTest, QuotesNamesAndPairsColumnsByNameInTheSourcesOrder) {
  std::vector<catalog::Column>& columns = TableOn(target_).columns;
  columns = {{.name = "only_here"}, columns[1], columns[0]};
  const CopyPlan plan = Must(Plan());
  EXPECT_EQ(plan.ReadSql(0),
            R"sql(COPY "s"."t""; --" ("id", "a""), b") TO STDOUT (FORMAT binary))sql");
  EXPECT_EQ(plan.target_columns, plan.source_columns);
}

TEST_F(CopyPlanTest, RefusesToLoseAColumnUnlessItIsUnpublishedOrGenerated) {
  TableOn(target_).columns.pop_back();
  EXPECT_THAT(Plan().status(), StatusIs(absl::StatusCode::kFailedPrecondition, "ADD COLUMN"));
  table_.columns = {"id"};
  EXPECT_EQ(Must(Plan()).source_columns, "\"id\"");
  table_.columns = {};
  TableOn(source_).columns.back().generated = true;
  EXPECT_EQ(Must(Plan()).source_columns, "\"id\"");
  target_.tables.clear();
  EXPECT_THAT(Plan().status(), StatusIs(absl::StatusCode::kFailedPrecondition, "does not exist"));
}

TEST_F(CopyPlanTest, UsesTextIfOneTypeDiffers) {
  TableOn(target_).columns[0].type_oid = kInt8;
  EXPECT_THAT(Must(Plan()).ReadSql(0), HasSubstr("FORMAT text"));
}

TEST_F(CopyPlanTest, RowFilterWithOrStaysWithinItsPart) {
  table_.row_filter = "id = 1 OR id = 2";
  CopyPlan plan = Must(Plan());
  EXPECT_THAT(plan.ReadSql(0), AllOf(HasSubstr("FROM ONLY"), HasSubstr(table_.row_filter)));
  plan.pages = 10;
  plan.parts = 2;
  EXPECT_THAT(plan.ReadSql(1), HasSubstr("(id = 1 OR id = 2) AND ctid"));
}

// The page number in the condition "ctid `comparison` '(page,0)'", or -1 if there is none.
int64_t PageBound(const std::string& sql, const std::string& comparison) {
  const std::string prefix = absl::StrCat("ctid ", comparison, " '(");
  const size_t start = sql.find(prefix);
  return start == std::string::npos ? -1 : std::stoll(sql.substr(start + prefix.size()));
}

TEST_F(CopyPlanTest, PartsReadEveryPageOnceEvenIfTheTableHasGrown) {
  CopyPlan plan = Must(Plan());
  for (const uint64_t pages : {0ULL, 1ULL, 3ULL, 7ULL, 1000ULL, 4'000'000'000ULL}) {
    for (const size_t connections : {2, 3, 64}) {
      SCOPED_TRACE(absl::StrCat(pages, " pages, ", connections, " connections"));
      plan.pages = pages;
      plan.counts.size = pages * 8 * kKiB + kMiB;  // With TOAST.
      plan.parts = CountParts(plan, 64 * kKiB, connections);
      ASSERT_GE(plan.parts, 1);
      EXPECT_TRUE(plan.parts % connections == 0 || plan.parts == std::max<uint64_t>(pages, 1));
      int64_t end = -1;
      for (size_t part = 0; part < plan.parts; ++part) {
        const int64_t start = PageBound(plan.ReadSql(part), ">=");
        EXPECT_EQ(start, end);
        end = PageBound(plan.ReadSql(part), "<");
        EXPECT_TRUE(part + 1 == plan.parts ? end == -1 : end > std::max<int64_t>(start, 0));
      }
    }
  }
}

TEST_F(CopyPlanTest, SplitsOnlyALargeTableThatHasCtidsAndSeveralConnections) {
  CopyPlan plan = {.counts = {.size = kMiB}, .pages = 128};
  EXPECT_EQ(CountParts(plan, kMiB - 1, 4), 4);
  EXPECT_EQ(CountParts(plan, kMiB, 4), 1);
  EXPECT_EQ(CountParts(plan, kKiB, 1), 1);
  plan.extension_filter = "WHERE true";
  EXPECT_EQ(CountParts(plan, kKiB, 4), 1);
  plan.extension_filter = "";
  plan.source.owner.has_code_in_planning = true;
  EXPECT_EQ(CountParts(plan, kKiB, 4), 1);
}

}  // namespace

}  // namespace pgbarge::tablesync
