// Kills, crashes and locks: nothing lost, nothing doubled, and no harm to the source.
#include <csignal>

#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::fault_test {
namespace {

using ::testing::Not;
using FaultTest = BankTest;

TEST_F(FaultTest, KilledAgainAndAgain) {
  std::mt19937_64 random = SeededRandom();
  {
    const std::jthread writer = StartWriter();
    for (int round = 0; round < 12; ++round) {
      const auto program = Start();
      WatchProgress(*program, 1 + static_cast<int64_t>(random() % 2000));
      program->Signal(SIGKILL, 128 + SIGKILL);
    }
  }
  CatchUp();
  ExpectEqual();
}

TEST_F(FaultTest, KilledWhileItsCommitIsUnderWay) {
  // A deferred trigger holds the COMMIT up. Left alone, it would succeed behind the successor's
  // back.
  target.Sql(R"(
      CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
          SET client_connection_check_interval = 0 AS
          $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
      CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON pgbarge.progress INITIALLY DEFERRED
          FOR EACH ROW WHEN (OLD.lsn <> NEW.lsn) EXECUTE FUNCTION hold();
      ALTER TABLE pgbarge.progress ENABLE ALWAYS TRIGGER hold;
      SELECT pg_advisory_lock(1))");
  source.Sql("INSERT INTO ledger VALUES (1)");
  const auto killed = Start({"--endpos=now"});
  WaitUntilBlocked();
  const std::string committer = target.Sql("SELECT pid FROM pg_locks WHERE NOT granted");
  killed->Signal(SIGKILL, 128 + SIGKILL);

  const auto successor = Start({"--endpos=now"});
  target.WaitForRow(
      "SELECT WHERE NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = " + committer + ")");
  target.Sql("SELECT pg_advisory_unlock(1)");
  EXPECT_THAT(successor->Wait(0), Names("applied 1 changes"));
  ExpectEqual();
}

TEST_F(FaultTest, EitherServerCrashesOrRestarts) {
  // So that a commit that we did not make synchronous would be lost in the crash.
  target.SetDefault("synchronous_commit = off");
  const auto program = Follow();
  int sessions = 1;
  for (const StopMode mode : {StopMode::kCrash, StopMode::kFast}) {
    for (Database* side : {&target, &source}) {
      const std::jthread writer = StartWriter();
      WatchProgress(*program, 500);
      side->Restart(mode);
      program->WaitForOutput("replicating slot", ++sessions);
    }
  }
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Output(), Names("reconnecting in"));
}

TEST(AsynchronousCommitTest, SourceKeepsWhatATargetCrashCanLose) {
  // Nothing but a commit that waits then writes the WAL.
  const auto cluster =
      NewTargetCluster({{"wal_writer_delay", "10s"}, {"wal_writer_flush_after", "1GB"}});
  Replication replication(SourceCluster(), *cluster);
  replication.Attach("CREATE TABLE t (id serial PRIMARY KEY)");
  const auto program = replication.Follow();
  for (int sessions = 2; sessions <= 4; ++sessions) {
    for (int i = 0; i < 30; ++i) {
      replication.source.Sql("INSERT INTO t DEFAULT VALUES");
      replication.WaitUntilApplied(*program);
    }
    replication.target.Restart(StopMode::kCrash);
    program->WaitForOutput("replicating slot", sessions);
  }
  replication.WaitUntilApplied(*program);
  replication.ExpectEqual();
  const std::string stored = replication.target.Sql("SELECT lsn FROM pgbarge.progress");
  replication.source.WaitForRow("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= '" +
                                stored + "'");
}

TEST_F(FaultTest, ItsSessionsAreTerminatedOrCancelled) {
  const auto program = Follow();
  int sessions = 1;
  {
    const std::jthread writer = StartWriter();
    for (Database* side : {&target, &source}) {
      for (const std::string function : {"pg_terminate_backend", "pg_cancel_backend"}) {
        WatchProgress(*program, 100);
        // A cancel request misses a session that is between two statements.
        const int failures = program->CountInOutput("reconnecting in");
        WaitUntil("the fault", [&] {
          side->Sql("SELECT " + function + R"((pid) FROM pg_stat_activity
                     WHERE application_name = 'pgbarge' AND pid <> pg_backend_pid()
                       AND query !~ 'transfers|pg_sleep')");
          return program->CountInOutput("reconnecting in") > failures;
        });
        program->WaitForOutput("replicating slot", ++sessions);
      }
    }
  }
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(FaultTest, DeadlockOnTheTargetIsRetried) {
  target.SetDefault("deadlock_timeout = '3s'");
  const auto program = Follow();
  pg::Connection rival = target.Connect();
  Must(
      rival.Run("SET deadlock_timeout = '1h'; BEGIN; SELECT FROM account WHERE id = 3 FOR UPDATE"));
  source.Sql("CALL transfers(1)");
  // It has updated account 1, and waits for account 3. It looks for a deadlock before the rival
  // does.
  WaitUntilBlocked();
  Must(rival.Run("SELECT FROM account WHERE id = 1 FOR UPDATE"));
  Must(rival.Run("COMMIT"));
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Output(), Names("deadlock detected"));
}

TEST_F(FaultTest, ShortTimeoutsOnBothServersDoNotApply) {
  pg::Connection locker = target.Connect();
  pg::Connection writer = source.Connect();
  for (Database* side : {&source, &target}) {
    for (const std::string name :
         {"statement", "lock", "idle_session", "idle_in_transaction_session", "transaction"}) {
      if (side->Sql("SELECT current_setting('" + name + "_timeout', true)").empty()) continue;
      side->SetDefault(name + "_timeout = '500ms'");
    }
  }
  const auto program = Follow();
  Must(locker.Run("BEGIN; LOCK ledger"));
  Must(writer.Run(kTransfers));
  target.WaitForRow("SELECT FROM pg_locks WHERE waitstart < clock_timestamp() - interval '1.5 s'");
  Must(locker.Run("COMMIT"));
  target.WaitForRow("SELECT FROM account WHERE id = 1 AND balance = 50");
  ExpectEqual();
  EXPECT_THAT(program->Signal(SIGTERM, 0), Not(Names("reconnecting")));
}

TEST_F(FaultTest, OfTwoProcessesStartedAtOnceOneGoesOn) {
  {
    const std::jthread writer = StartWriter();
    const auto one = Start();
    const auto other = Start();
    WaitUntil("one to give up", [&] { return one->HasEnded() || other->HasEnded(); });
    EXPECT_THAT((one->HasEnded() ? one : other)->Wait(1), Names("another pgbarge process"));
    WatchProgress(one->HasEnded() ? *other : *one, 100);
  }
  CatchUp();
  ExpectEqual();
}

TEST_F(FaultTest, BacklogBehindAFullSpillDirectoryDoesNotBlockAShutdown) {
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  const auto program = Follow({"--memory-limit=1MB", "--spill-limit=1MB"});
  source.Sql("CALL transfers(300, 100, 30)");
  program->WaitForOutput("reading pauses");
  source.Restart(StopMode::kFast);
  Must(locker.Run("COMMIT"));
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(FaultTest, BlockedTargetNeitherTimesTheStreamOutNorBlocksAShutdown) {
  source.SetDefault("wal_sender_timeout = '2s'");
  const auto program = Follow();
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  source.Sql(kTransfers);
  WaitUntilBlocked();
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE reply_time > backend_start + '5 s'");

  source.Restart(StopMode::kFast);
  Must(locker.Run("COMMIT"));
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(FaultTest, SignalStopsItCleanlyEvenWhileBlocked) {
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  source.Sql(kTransfers);
  for (const int signal : {SIGINT, SIGTERM}) {
    const auto program = Start();
    WaitUntilBlocked();
    EXPECT_THAT(program->Signal(signal, 0), Names("stopped at", "applied 0 changes"));
    target.WaitForRow("SELECT WHERE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
  }
  Must(locker.Run("COMMIT"));
  CatchUp();
  ExpectEqual();
}

TEST_F(FaultTest, IdleSlotFollowsTheWalButNeverPassesTheTarget) {
  const auto program = Follow();
  Database elsewhere(SourceCluster());
  elsewhere.Sql("CREATE TABLE noise AS SELECT generate_series(1, 100000)");
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn >= '" +
                    source.Sql("SELECT pg_current_wal_flush_lsn()") + "'");
  program->Signal(SIGTERM, 0);
  EXPECT_LE(Must(Lsn::Parse(source.Sql("SELECT confirmed_flush_lsn FROM pg_replication_slots"))),
            Must(Lsn::Parse(target.Sql("SELECT lsn FROM pgbarge.progress"))));
}

TEST_F(FaultTest, PositionMovedByAnotherStopsIt) {
  const auto program = Follow();
  target.Sql("UPDATE pgbarge.progress SET lsn = lsn - 1");
  source.Sql(kTransfers);
  EXPECT_THAT(program->Wait(1), Names("pgbarge.progress"));
  EXPECT_EQ(target.Sql("SELECT count(*) FROM ledger"), "0");
}

// The target's lock table holds about 800 locks, and each table takes 10.
class LockTableTest : public ::testing::Test {
 protected:
  LockTableTest() {
    link_.Attach(R"(DO $$ BEGIN FOR i IN 1..300 LOOP
        EXECUTE format('CREATE TABLE t%1$s (id int PRIMARY KEY, %2$s); INSERT INTO t%1$s VALUES (1)', i,
                       (SELECT string_agg(format('c%s int UNIQUE', n), ',') FROM generate_series(1, 8) n));
        COMMIT;
    END LOOP; END $$)");
  }

  void UpdateAll(absl::string_view after_each) {
    link_.source.Sql(absl::StrCat(
        "DO $$ BEGIN FOR i IN 1..300 LOOP EXECUTE format('UPDATE t%s SET c1 = 1', i); ", after_each,
        " END LOOP; END $$"));
  }

  std::unique_ptr<sandbox::Cluster> cluster_ =
      NewTargetCluster({{"max_locks_per_transaction", "10"}, {"max_connections", "20"}});
  Replication link_{SourceCluster(), *cluster_};
};

TEST_F(LockTableTest, BoundsABatch) {
  UpdateAll("COMMIT;");
  link_.CatchUp();
  link_.ExpectEqual();
  EXPECT_THAT(cluster_->Log(), ::testing::Not(Names("out of shared memory")));
}

TEST_F(LockTableTest, IsNotBlamedOnATransaction) {
  UpdateAll("");
  EXPECT_THAT(link_.CatchUp({}, 1), AllOf(Names("max_locks_per_transaction", "nothing is lost"),
                                          ::testing::Not(Names("pgbarge skip"))));
  link_.target.Sql("ALTER SYSTEM SET max_locks_per_transaction = 200");
  link_.target.Restart(StopMode::kFast);
  link_.CatchUp();
  link_.ExpectEqual();
}

}  // namespace
}  // namespace pgbarge::test::fault_test
