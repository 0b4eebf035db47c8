#include "lib/spool/spool.h"

#include <deque>
#include <filesystem>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "lib/base/testing.h"

namespace pgbarge::spool {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> Records(const Range& range) {
  std::vector<std::string> records;
  Must(range.ForEach([&](absl::string_view record) {
    records.emplace_back(record);
    return absl::OkStatus();
  }));
  return records;
}

int OpenSpillFiles() {
  int count = 0;
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (absl::StrContains(std::filesystem::read_symlink(fd).string(), "pgbarge-spill")) ++count;
  }
  return count;
}

class SpoolTest : public ::testing::Test {
 protected:
  static constexpr uint64_t kLimit = 256 * kKiB;

  Spool spool_ = Must(Spool::Open(kLimit, ::testing::TempDir()));
  Log log_{spool_};
};

TEST_F(SpoolTest, CutsAreIndependentAndCanBeReadAgain) {
  log_.Append("a", "b");
  log_.Append("");
  const Range first = log_.TakeAppended();
  log_.Append("c");
  EXPECT_THAT(Records(log_.TakeAppended()), ElementsAre("c"));
  EXPECT_THAT(Records(first), ElementsAre("ab", ""));
  EXPECT_THAT(Records(first), ElementsAre("ab", ""));
  EXPECT_TRUE(log_.TakeAppended().empty());
  EXPECT_EQ(OpenSpillFiles(), 0);
}

TEST_F(SpoolTest, SpillsWhatExceedsTheLimitAndGivesTheSpaceBack) {
  std::vector<std::string> expected;
  for (int i = 0; i < 50'000; ++i) {
    log_.Append(expected.emplace_back(absl::StrCat("record number ", i)));
    ASSERT_OK(spool_.SpillExcess());
    ASSERT_LE(spool_.memory_used(), kLimit);
  }
  Range range = log_.TakeAppended();
  EXPECT_EQ(OpenSpillFiles(), 1);
  EXPECT_EQ(Records(range), expected);
  range = {};
  EXPECT_EQ(OpenSpillFiles(), 0);
  EXPECT_LE(spool_.memory_used(), kLimit / 4);
}

TEST_F(SpoolTest, RecordLargerThanTheLimitDoesNotStayInMemory) {
  const std::string huge(8 * kLimit, 'h');
  log_.Append("before");
  log_.Append(huge);
  log_.Append("after");
  EXPECT_LE(spool_.memory_used(), kLimit);
  const Range range = log_.TakeAppended();
  EXPECT_TRUE(Records(range) == std::vector<std::string>({"before", huge, "after"}));
  EXPECT_LE(spool_.memory_used(), kLimit);
}

TEST_F(SpoolTest, BehavesLikeAQueue) {
  std::mt19937_64 random = SeededRandom();
  std::deque<std::string> model;
  Range queue;
  for (int round = 0; round < 2000; ++round) {
    for (uint64_t left = random() % 20; left > 0; --left) {
      const size_t size = random() % (random() % 50 == 0 ? 60'000 : 300);
      log_.Append(model.emplace_back(absl::StrCat(random(), std::string(size, '.'))));
    }
    queue.Append(log_.TakeAppended());
    ASSERT_OK(spool_.SpillExcess());

    std::vector<std::string> expected;
    uint64_t bytes = 0;
    for (uint64_t left = random() % 15; left > 0 && !model.empty(); --left, model.pop_front()) {
      bytes += sizeof(RecordLength) + expected.emplace_back(model.front()).size();
    }
    ASSERT_TRUE(Records(queue.TakeFront(bytes)) == expected) << "round " << round;
  }
  EXPECT_GT(OpenSpillFiles(), 0);
  EXPECT_TRUE(Records(queue) == std::vector(model.begin(), model.end()));
}

}  // namespace
}  // namespace pgbarge::spool
