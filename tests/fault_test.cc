// Kills, crashes and stalls: nothing lost, nothing doubled, and no harm to the source.
#include <csignal>
#include <thread>

#include "tests/link.h"

namespace pgbarge::test {
namespace {

using StopMode = sandbox::Cluster::StopMode;

// The ledger has no key, so a repeated transaction shows as an extra row.
class FaultTest : public LinkTest {
 protected:
  FaultTest() {
    Attach(R"(CREATE TABLE account (id int PRIMARY KEY, balance int);
              CREATE TABLE ledger (n int); ALTER TABLE ledger REPLICA IDENTITY FULL;
              INSERT INTO account SELECT generate_series(1, 50), 0)");
  }

  // After each transaction, account 1 holds the ledger's length and the balances sum to 0.
  static constexpr const char* kTransfers = R"(DO $$ BEGIN FOR n IN 1..50 LOOP
      UPDATE account SET balance = balance + 1 WHERE id = 1;
      INSERT INTO ledger VALUES (n);
      UPDATE account SET balance = balance - 1 WHERE id = 2 + n % 49;
      COMMIT; END LOOP; END $$)";

  // Runs until it is destroyed or the source goes away.
  std::jthread StartWriter() {
    return std::jthread([session = source.Connect()](const std::stop_token& stop) mutable {
      while (!stop.stop_requested() && session.Run(kTransfers).ok()) {
      }
    });
  }

  // Watches the target get `count` more transactions, and never show a part of one.
  void WatchProgress(Program& program, int64_t count) {
    const int64_t goal = std::stoll(target.Sql("SELECT count(*) FROM ledger")) + count;
    WaitUntil("progress", [&] {
      program.ExpectRunning();
      EXPECT_EQ(target.Sql(R"(
          SELECT sum(balance), sum(balance) FILTER (WHERE id = 1) - (SELECT count(*) FROM ledger)
          FROM account)"),
                "0|0");
      return std::stoll(target.Sql("SELECT count(*) FROM ledger")) >= goal;
    });
  }

  void WaitUntilBlocked() { target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted"); }
};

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
  // A deferred trigger holds the COMMIT up, and then lets it succeed behind the dead client's back.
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
  killed->Signal(SIGKILL, 128 + SIGKILL);

  const auto successor = Start({"--endpos=now"});
  target.WaitForRow("SELECT FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'");
  target.Sql("SELECT pg_advisory_unlock(1)");
  EXPECT_THAT(successor->Wait(0), Names("applied 0 changes"));
  ExpectEqual();
}

TEST_F(FaultTest, EitherServerCrashes) {
  // So that a commit that we did not make synchronous would be lost in the crash.
  target.Sql("ALTER DATABASE " + target.name() + " SET synchronous_commit = off");
  const auto program = Follow();
  for (Database* side : {&target, &source, &target}) {
    const std::jthread writer = StartWriter();
    WatchProgress(*program, 500);
    side->Restart(StopMode::kCrash);
  }
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Output(), Names("reconnecting"));
}

TEST_F(FaultTest, BlockedTargetNeitherTimesTheStreamOutNorBlocksAShutdown) {
  source.Sql("ALTER DATABASE " + source.name() + " SET wal_sender_timeout = '2s'");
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

}  // namespace
}  // namespace pgbarge::test
