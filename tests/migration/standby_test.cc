// A source that is a standby, and one that fails over to its standby.
#include "tests/harness/standby.h"

#include <csignal>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::standby_test {
namespace {

using ::testing::Not;

struct OwnPrimary {
  std::unique_ptr<sandbox::Cluster> cluster =
      NewSourceCluster({{"autovacuum", "off"}, {"bgwriter_delay", "10s"}});
};

class StandbyTest : protected OwnPrimary, public ReplicationTest {
 protected:
  StandbyTest() : ReplicationTest(*cluster, TargetCluster()) {
    source.Sql("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES");
  }

  // The database is dropped on a server that runs, and that waits for no standby.
  void TearDown() override {
    if (is_stopped) Must(cluster->Start());
    Must(source.Connect().Run("ALTER SYSTEM RESET ALL"));
    Must(source.Connect().Run("SELECT pg_reload_conf()"));
  }

  int Version() const { return source.Connect().server_version(); }

  void FailOver(const Standby& standby) {
    Must(cluster->Stop(StopMode::kFast));
    is_stopped = true;
    standby.Sql("SELECT pg_promote()");
  }

  void WaitForRows(Program& replicate, const std::string& count) {
    WaitUntil("the rows", [&] {
      replicate.ExpectRunning();
      return target.Sql("SELECT count(*) FROM t") == count;
    });
  }

  nlohmann::json Status(const Flags& flags = {}) const {
    return nlohmann::json::parse(Command("status", With({"--json"}, flags)));
  }

  bool is_stopped = false;
};

TEST_F(StandbyTest, WholeMigrationReadsFromTheStandbyOfAnIdlePrimary) {
  if (Version() < 160000) GTEST_SKIP() << "a standby decodes from PostgreSQL 16";
  source.Sql(
      "CREATE UNLOGGED TABLE cache AS SELECT 1; ALTER SYSTEM SET synchronous_standby_names = '*'");
  const Standby standby(source);
  const Flags ends = {"--source", standby.Uri(), "--primary", source.Uri()};
  EXPECT_THAT(Command("check", {"--source", standby.Uri()}, 1), Names("--primary"));
  EXPECT_THAT(Command("check", With(ends, {"--primary", target.Uri()}), 1),
              Names("another cluster"));
  EXPECT_THAT(Command("check", ends), Names("would survive the promotion"));
  CatchUp(ends);
  EXPECT_EQ(source.Sql("SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'"),
            "0");

  const auto replicate = Start(ends);
  source.Sql(
      "ALTER TABLE t ADD n int DEFAULT 7; CREATE TABLE late AS SELECT 1 AS id; INSERT INTO t "
      "DEFAULT VALUES");
  WaitForRows(*replicate, "2");
  Command("verify", ends);
  EXPECT_EQ(Status(ends)["ddl_captured"], true);
  source.Sql("INSERT INTO t DEFAULT VALUES");
  Command("cutover", ends);
  ExpectEqual();
  EXPECT_EQ(target.Sql("SELECT nextval('t_id_seq')"), "4");
  EXPECT_THAT(source.Connect().Run("DELETE FROM t").message(), Names("has moved it"));
  replicate->Signal(SIGTERM, 0);
  Command("drop", ends);
  EXPECT_EQ(Traces(), "slot standby");
  EXPECT_EQ(standby.Sql("SELECT count(*) FROM pg_replication_slots"), "0");
}

TEST_F(StandbyTest, WithoutThePrimaryItSaysWhatItWaitsForAndFollowsAPromotion) {
  if (Version() < 160000) GTEST_SKIP() << "a standby decodes from PostgreSQL 16";
  source.Sql("CREATE PUBLICATION pgbarge FOR TABLE t");
  Standby standby(source);
  const Flags ends = {"--source", standby.Uri(), "--network-timeout=2s"};
  const auto replicate = Start(ends);
  replicate->WaitForOutput("pg_log_standby_snapshot");
  WaitUntil("the copy", [&] {
    source.Sql("SELECT pg_log_standby_snapshot(), pg_current_xact_id()");
    return replicate->CountInOutput("replicating slot") > 0;
  });
  FailOver(standby);
  standby.Sql("INSERT INTO t DEFAULT VALUES");
  WaitForRows(*replicate, "2");
  target.WaitForRow("SELECT FROM pgbarge.replications WHERE source_timeline = 2");
  Must(standby.cluster().Stop(StopMode::kFast));
  Must(standby.cluster().Start());
  standby.Sql("INSERT INTO t DEFAULT VALUES");
  WaitForRows(*replicate, "3");
  EXPECT_THAT(replicate->Output(), Not(Names("gone silent")));
}

TEST_F(StandbyTest, SaysWhyTheSlotWouldNotSurvive) {
  CatchUp();
  EXPECT_EQ(Status()["survives_promotion"], nullptr);
  const Standby standby(source);
  EXPECT_THAT(Command("check"),
              Names("would not survive a promotion",
                    Version() < 170000 ? "before PostgreSQL 17" : "sync_replication_slots"));
  EXPECT_EQ(Status()["survives_promotion"], false);
}

TEST_F(StandbyTest, FailoverSlotGoesOnAtThePromotedStandby) {
  if (Version() < 170000) GTEST_SKIP() << "failover slots need PostgreSQL 17";
  const Standby standby(source, "sync_replication_slots = on");
  source.Sql("ALTER SYSTEM SET synchronized_standby_slots = standby; SELECT pg_reload_conf()");
  CatchUp();
  // An earlier release made plain slots.
  Must(Must(pg::Connection::Open({.connection_string = source.Uri(), .replication = true}))
           .Run("ALTER_REPLICATION_SLOT pgbarge (FAILOVER false)"));
  const auto replicate =
      Follow({"--source", absl::StrFormat("host=127.0.0.1,127.0.0.1 port=%d,%d dbname=%s "
                                          "user=postgres password=%s target_session_attrs=primary",
                                          cluster->port(), standby.cluster().port(), source.name(),
                                          cluster->password())});
  WaitUntil("the slot to be synchronized", [&] {
    source.Sql("INSERT INTO t DEFAULT VALUES; SELECT pg_log_standby_snapshot()");
    return standby.Sql("SELECT synced AND NOT temporary FROM pg_replication_slots") == "t";
  });
  EXPECT_EQ(Status()["survives_promotion"], true);
  FailOver(standby);
  standby.Sql("INSERT INTO t DEFAULT VALUES");
  WaitForRows(*replicate, standby.Sql("SELECT count(*) FROM t"));
}

}  // namespace
}  // namespace pgbarge::test::standby_test
