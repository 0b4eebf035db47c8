// A spill directory that is full, at its limit, or damages what it holds.
#include <filesystem>

#include "lib/base/byte_size.h"
#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::spill_test {
namespace {

// Each is some 15 MB, even when compressed.
constexpr const char* kBacklog = "CALL transfers(300, 100, 30)";
constexpr const char* kOneTransaction = "CALL transfers(1, 30000, 30)";

class SpillTest : public BankTest {
 protected:
  std::unique_ptr<Program> FollowBehindALock(const Flags& flags = {}) {
    Must(locker_.Run("BEGIN; LOCK ledger"));
    return Follow(With({"--memory-limit=1MB"}, flags));
  }

  void UnlockAndExpectEqual(Program& program) {
    Must(locker_.Run("COMMIT"));
    WaitUntilApplied(program);
    ExpectEqual();
  }

  pg::Connection locker_ = target.Connect();
};

TEST_F(SpillTest, LimitPausesReadingUntilTheTargetGoesOn) {
  const auto program = FollowBehindALock({"--spill-limit=2MB"});
  source.Sql(kBacklog);
  program->WaitForOutput("reading pauses until there is room");
  uint64_t bytes = 0;
  for (const std::string& path : ListSpillFiles(program->pid()))
    bytes += std::filesystem::file_size(path);
  EXPECT_GT(bytes, kMiB);
  EXPECT_LE(bytes, 2 * kMiB);
  UnlockAndExpectEqual(*program);
  EXPECT_THAT(program->Output(), Names("limit of 2"));
}

TEST_F(SpillTest, LongPauseLetsGoOfTheWalSender) {
  const auto program = FollowBehindALock({"--spill-limit=2MB", "--network-timeout=2s"});
  source.Sql(kBacklog);
  program->WaitForOutput("reading pauses until there is room");
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE NOT active");
  UnlockAndExpectEqual(*program);
}

TEST_F(SpillTest, FullDiskPausesReadingToo) {
  const auto program = FollowBehindALock();
  program->LimitFileSize(kMiB);
  source.Sql(kBacklog);
  program->WaitForOutput("could not write a spill file");
  UnlockAndExpectEqual(*program);
}

TEST_F(SpillTest, BacklogOfSmallTransactionsNeedsNoDiskAtAll) {
  source.Sql(kBacklog);
  CatchUp({"--memory-limit=1MB", "--spill-limit=0", "--catch-up-lag=1MB"});
  ExpectEqual();
}

TEST_F(SpillTest, TransactionBeyondTheLimitStopsItAndLosesNothing) {
  source.Sql("CALL transfers(1)");
  source.Sql(kOneTransaction);
  EXPECT_THAT(CatchUp({"--memory-limit=1MB", "--spill-limit=2MB"}, 1),
              Names("does not fit", "Raise --spill-limit"));
  EXPECT_EQ(target.Sql(kInvariant), "0|0");
  CatchUp({"--memory-limit=1MB"});
  ExpectEqual();
}

TEST_F(SpillTest, SoDoesOneBeyondTheDisk) {
  const auto program = Follow({"--memory-limit=1MB"});
  program->LimitFileSize(kMiB);
  source.Sql(kOneTransaction);
  EXPECT_THAT(program->Wait(1), Names("does not fit", "Free some space"));
  EXPECT_EQ(LedgerLength(), 0);
  CatchUp();
  ExpectEqual();
}

TEST_F(SpillTest, DamagedFileIsReadAgainFromTheSource) {
  for (const char* transfers : {kBacklog, kOneTransaction}) {
    const auto program = FollowBehindALock({"--on-conflict=skip"});
    source.Sql(transfers);
    source.WaitForRow("SELECT FROM pg_stat_replication WHERE write_lsn >= '" +
                      source.Sql("SELECT pg_current_wal_flush_lsn()") + "'");
    ASSERT_TRUE(DamageSpillFiles(program->pid()));
    UnlockAndExpectEqual(*program);
    EXPECT_THAT(program->Output(), Names("the spill file is damaged"));
  }
}

}  // namespace
}  // namespace pgbarge::test::spill_test
