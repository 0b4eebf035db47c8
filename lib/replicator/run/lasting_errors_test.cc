#include "lib/replicator/run/lasting_errors.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "lib/pg/error.h"

namespace pgbarge::replicator::lasting_errors_test {
namespace {

// How many times `judge` lets an error be tried again, up to 100.
int Retries(absl::FunctionRef<absl::Status(int)> judge) {
  int retries = 0;
  while (retries < 100 && absl::IsUnavailable(judge(retries))) ++retries;
  return retries;
}

TEST(LastingErrorsTest, ACopyThatKeepsFailingInOneWayStops) {
  LastingErrors errors;
  const auto judge = [&](int /*turn*/) {
    EXPECT_TRUE(
        absl::IsUnavailable(errors.JudgeCopy(absl::UnavailableError("an outage in between"))));
    return errors.JudgeCopy(OfCopy(absl::UnavailableError("disk full")));
  };
  EXPECT_EQ(Retries(judge), 7);
}

TEST(LastingErrorsTest, OutagesLocksAndOtherTablesAreWaitedOut) {
  LastingErrors errors;
  EXPECT_EQ(Retries([&](int) { return errors.JudgeCopy(absl::UnavailableError("refused")); }), 100);
  EXPECT_EQ(Retries([&](int) { return errors.JudgeCopy(OfCopy(pg::LockWaitError("locked"))); }),
            100);
  EXPECT_EQ(Retries([&](int turn) {
              return errors.JudgeCopy(OfCopy(absl::UnavailableError(std::to_string(turn))));
            }),
            100);
}

TEST(LastingErrorsTest, AStreamStopsOnlyAtOneLsnWithALargeRow) {
  const absl::Status lost = absl::UnavailableError("lost");
  const auto large = []() -> std::string { return "a row of 1 GB in table t"; };
  LastingErrors errors;
  EXPECT_EQ(Retries([&](int turn) { return errors.JudgeStream(lost, Lsn(turn), large); }), 100);
  EXPECT_EQ(
      Retries([&](int) { return errors.JudgeStream(lost, Lsn(1), [] { return std::string(); }); }),
      100);
  EXPECT_EQ(Retries([&](int) { return errors.JudgeStream(lost, Lsn(2), large); }), 4);
}

}  // namespace
}  // namespace pgbarge::replicator::lasting_errors_test
