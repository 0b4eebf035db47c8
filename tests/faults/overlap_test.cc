// Queries of several tasks on one connection, and what an error in one does to the others.
#include "lib/pg/overlap.h"

#include "lib/base/status.h"
#include "lib/pg/error.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::overlap_test {
namespace {

class OverlapTest : public ::testing::Test {
 protected:
  // Returns a task that appends the result of `sql` to `answers_`.
  std::function<absl::Status()> Asks(const std::string& sql, bool as_simple_query = false) {
    return [=, this] {
      ASSIGN_OR_RETURN(const pg::Result result,
                       as_simple_query ? session_.Execute(sql) : session_.Query(sql, {}));
      answers_ += result.front().Text(0);
      return absl::OkStatus();
    };
  }

  Database database_{TargetCluster()};
  pg::Connection session_ = database_.Connect();
  std::string answers_;
};

TEST_F(OverlapTest, LaterTasksSendWhileTheFirstWaits) {
  pg::Connection locker = database_.Connect();
  Must(locker.Run("SELECT pg_advisory_lock(1)"));
  const auto nested = [&] {
    return pg::Overlap({&session_}, {Asks("SELECT 'b'"), Asks("SELECT 'c'")});
  };
  ASSERT_OK(pg::Overlap({&session_}, {Asks("SELECT 'a' FROM pg_advisory_lock(1)"), nested,
                                      Asks("SELECT 'd'", /*as_simple_query=*/true),
                                      [&] { return locker.Run("SELECT pg_advisory_unlock(1)"); }}));
  EXPECT_THAT(answers_, ::testing::AllOf(::testing::StartsWith("a"),
                                         ::testing::UnorderedElementsAre('a', 'b', 'c', 'd')));
}

TEST_F(OverlapTest, ErrorEndsOnlyItsOwnTask) {
  const absl::Status status = pg::Overlap(
      {&session_},
      {Asks("SELECT 'a'"), Asks("SELECT 1 / 0"), Asks("SELECT nothing"), Asks("SELECT 'b'")});
  EXPECT_EQ(pg::SqlState(status), pg::sqlstate::kDivisionByZero);
  EXPECT_EQ(answers_, "ab");
  ASSERT_OK(session_.Run("SELECT"));
}

TEST_F(OverlapTest, LostConnectionEndsAllTasks) {
  EXPECT_TRUE(absl::IsUnavailable(
      pg::Overlap({&session_}, {Asks("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)"),
                                Asks("SELECT 'a'"), Asks("SELECT 'b'", true)})));
  EXPECT_EQ(answers_, "");
}

}  // namespace
}  // namespace pgbarge::test::overlap_test
