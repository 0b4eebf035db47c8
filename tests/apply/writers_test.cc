// Several writers: what they share, what keeps its order, and a crash between their commits.
#include <csignal>

#include "absl/strings/str_format.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::writers_test {
namespace {

using ::testing::Not;

constexpr const char* kThree = "--writers=3";

class WritersTest : public ReplicationTest {
 protected:
  WritersTest() {
    Attach(R"(CREATE TABLE keyed (id int PRIMARY KEY, n int, pad text);
              CREATE TABLE tagged (id text PRIMARY KEY, tag int UNIQUE, n int);
              CREATE TABLE bag (n int, at timestamptz); ALTER TABLE bag REPLICA IDENTITY FULL)");
  }

  // One transaction, and so one batch, in which a repeated or lost change would show.
  void Write(int first = 1) {
    source.Sql(absl::StrFormat(R"(BEGIN;
        INSERT INTO keyed SELECT g, 0, repeat('x', 50) FROM generate_series(%1$d, %1$d + 999) g;
        INSERT INTO tagged SELECT g, g, 0 FROM generate_series(%1$d, %1$d + 999) g;
        INSERT INTO bag SELECT generate_series(1, 1000);
        UPDATE keyed SET n = n + 1; UPDATE tagged SET n = n + 1; DELETE FROM keyed WHERE id %% 7 = 0;
        COMMIT)",
                               first));
  }

  // How many target transactions wrote the rows of `table`.
  std::string Transactions(const std::string& table) {
    return target.Sql("SELECT count(DISTINCT xmin::text) FROM " + table);
  }

  std::string WritersAhead() {
    return target.Sql(
        "SELECT count(*) FROM pgbarge.writers w, pgbarge.progress p WHERE w.lsn > p.lsn");
  }

  // Makes each commit that stores a row of `table` wait for advisory lock 1, which `locker_` takes.
  void HoldCommitsOf(const std::string& table, const std::string& condition) {
    target.Sql(absl::StrFormat(R"(
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$ SET lock_timeout = 0;
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT OR UPDATE ON %1$s INITIALLY DEFERRED
            FOR EACH ROW WHEN (%2$s) EXECUTE FUNCTION hold();
        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER hold)",
                               table, condition));
    Must(locker_.Run("SELECT pg_advisory_lock(1)"));
  }

  // Leaves the second writer's share committed, and those of the first and the third not.
  void KillBetweenCommits() {
    HoldCommitsOf("pgbarge.writers", "NEW.writer = 2");
    const auto program = Start({kThree});
    WaitUntil("one commit", [&] { return WritersAhead() == "1"; });
    target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted");
    program->Signal(SIGKILL, 128 + SIGKILL);
    target.Sql("SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE NOT granted");
    target.Sql("DROP FUNCTION hold CASCADE");
    ASSERT_NE(target.Digest(), source.Digest());
  }

  pg::Connection locker_ = target.Connect();
};

TEST_F(WritersTest, TablesWithAKeyAreSplitAndOthersStayWhole) {
  Write();
  EXPECT_THAT(CatchUp({kThree}), ::testing::AllOf(Names("applied 5142 changes in 1 transaction"),
                                                  Not(Names("replay"))));
  ExpectEqual();
  EXPECT_EQ(Transactions("keyed"), "3");
  EXPECT_EQ(Transactions("tagged"), "3");
  EXPECT_EQ(Transactions("bag"), "1");
  EXPECT_EQ(WritersAhead(), "0");
}

TEST_F(WritersTest, TableWhoseKeysChangeStaysWhole) {
  Write();
  CatchUp({kThree});
  source.Sql("BEGIN; UPDATE keyed SET id = -id; UPDATE tagged SET n = 5; COMMIT");
  EXPECT_THAT(CatchUp({kThree}), Not(Names("replay")));
  ExpectEqual();
  EXPECT_EQ(Transactions("keyed"), "1");
  EXPECT_EQ(Transactions("tagged"), "3");
}

TEST_F(WritersTest, UniqueValuesThatPassBetweenRowsKeepTheirOrder) {
  Write();
  CatchUp({kThree});
  source.Sql(R"(DO $$ BEGIN FOR i IN 1..1000 LOOP
      UPDATE tagged SET tag = 0 WHERE id = i::text; UPDATE tagged SET tag = -i WHERE id = i::text;
      END LOOP; END $$)");
  EXPECT_THAT(CatchUp({kThree, "--on-conflict=skip"}), Names("replay the batch with one writer"));
  ExpectEqual();
}

TEST_F(WritersTest, BarriersAndTriggersSeeAllThatCameBefore) {
  target.Sql(R"(CREATE TABLE seen (n bigint);
      CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN INSERT INTO public.seen SELECT count(*) FROM public.tagged; RETURN NULL; END';
      CREATE TRIGGER look AFTER INSERT ON bag FOR EACH ROW WHEN (NEW.n = 1) EXECUTE FUNCTION look();
      ALTER TABLE bag ENABLE REPLICA TRIGGER look)");
  source.Sql("INSERT INTO keyed SELECT generate_series(-5000, -1); TRUNCATE keyed");
  Write();
  source.Sql("ALTER TABLE keyed ADD extra int");
  Write(2000);
  CatchUp({kThree});
  EXPECT_EQ(target.Sql("TABLE seen"), "1000\n2000");
  target.Sql("DROP TABLE seen");
  ExpectEqual();
}

TEST_F(WritersTest, ConflictStopsWithNothingOfItsTransaction) {
  target.Sql("INSERT INTO keyed VALUES (500)");
  Write();
  EXPECT_THAT(CatchUp({kThree}, 3), Names("insert_exists", "(id)=(500)"));
  EXPECT_EQ(target.Sql("SELECT (SELECT count(*) FROM keyed), (SELECT count(*) FROM tagged)"),
            "1|0");
}

TEST_F(WritersTest, StopBetweenTwoCommitsLetsAllFinish) {
  Write();
  HoldCommitsOf("pgbarge.writers", "NEW.writer = 2");
  const auto program = Start({kThree});
  WaitUntil("one commit", [&] { return WritersAhead() == "1"; });
  program->Send(SIGTERM);
  source.WaitForRow("SELECT WHERE NOT EXISTS (SELECT FROM pg_stat_replication)");
  Must(locker_.Run("SELECT pg_advisory_unlock(1)"));
  program->Wait(0);
  EXPECT_EQ(WritersAhead(), "0");
  ExpectEqual();
}

TEST_F(WritersTest, AnEarlierEndLsnStillBringsAllWritersLevel) {
  const Lsn before = source.WalPosition();
  Write();
  KillBetweenCommits();
  CatchUp({"--endpos=" + before.ToString()});
  ExpectEqual();
}

TEST_F(WritersTest, ShareOfAnotherHistoryIsRefused) {
  Write();
  KillBetweenCommits();
  target.Sql("UPDATE pgbarge.writers SET last_commit_time = last_commit_time + '1 s'");
  EXPECT_THAT(CatchUp({}, 1), Names("the source has no such transaction"));
}

TEST_F(WritersTest, WrongUseIsExplained) {
  EXPECT_THAT(CatchUp({"--writers=0"}, 2), Names("--writers", "1 to 64"));
  EXPECT_THAT(CatchUp({"--readers=65"}, 2), Names("--readers", "0 to 64"));
  EXPECT_THAT(CatchUp({kThree, "--row-by-row"}, 2), Names("--writers", "--row-by-row"));
}

class AfterACrashTest : public WritersTest, public ::testing::WithParamInterface<int> {};

TEST_P(AfterACrashTest, WithAnyNumberOfWriters) {
  Write();
  KillBetweenCommits();
  Write(2000);
  CatchUp({absl::StrCat("--writers=", GetParam())});
  ExpectEqual();
}

TEST_P(AfterACrashTest, InTextAndUnderOtherIndexes) {
  Write();
  KillBetweenCommits();
  target.Sql("ALTER TABLE bag ALTER at TYPE text");
  target.Sql("ALTER TABLE keyed ADD UNIQUE (id, n) DEFERRABLE");
  EXPECT_THAT(CatchUp({absl::StrCat("--writers=", GetParam())}), Names("as text"));
  ExpectEqual();
}

INSTANTIATE_TEST_SUITE_P(Writers, AfterACrashTest, ::testing::Values(1, 2, 5));

}  // namespace
}  // namespace pgbarge::test::writers_test
