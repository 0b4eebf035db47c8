// After "safe to switch", no write reaches the source alone, and the target lacks nothing.
#include <csignal>

#include "absl/strings/str_format.h"
#include "lib/pg/error.h"
#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"
#include "tests/harness/standby.h"

namespace pgbarge::test::fence_test {
namespace {

using ::testing::Not;

// The words that a refusal offers for --accept-missing.
std::string OfferedFlag(const std::string& refusal) {
  const size_t start = refusal.find("--accept-missing=");
  return refusal.substr(start, refusal.find('\n', start) - start);
}

class FenceTest : public ReplicationTest {
 protected:
  FenceTest() {
    source.Sql(R"(CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE stays (id int PRIMARY KEY);
        CREATE TABLE event (day int PRIMARY KEY) PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10);
        INSERT INTO item VALUES (1))");
    CatchUp({"--exclude-tables=stays"});
  }
};

TEST_F(FenceTest, RefusesEveryWriteToAReplicatedTableUntilItIsLifted) {
  pg::Connection open_before = source.Connect();
  EXPECT_THAT(Command("cutover"), Names("now refuses writes"));
  Command("cutover");
  Command("drop");
  const std::vector<std::string> writes = {"INSERT INTO item VALUES (2)",
                                           "UPDATE item SET id = id + 10",
                                           "DELETE FROM item",
                                           "TRUNCATE item",
                                           "INSERT INTO event VALUES (1)",
                                           "INSERT INTO early VALUES (2)",
                                           "TRUNCATE event"};
  for (const std::string& write : writes) {
    const absl::Status status = open_before.Run(write);
    EXPECT_THAT(status.message(), Names("pgbarge cutover has moved it")) << write;
    EXPECT_EQ(pg::SqlState(status), "25006");
  }
  source.Sql("INSERT INTO stays VALUES (1); DROP SCHEMA pgbarge_fence CASCADE");
  for (const std::string& write : writes) EXPECT_OK(open_before.Run(write));
}

TEST_F(FenceTest, IsNotLeftByACutoverThatIsRefusedOrKilled) {
  source.Sql("SELECT lo_create(77)");
  target.Sql("SELECT lo_from_bytea(77, 'its own')");
  Command("cutover", {}, 1);
  source.Sql("INSERT INTO item VALUES (2); SELECT lo_unlink(77)");
  target.Sql("SELECT lo_unlink(77)");

  Proxy proxy(source);
  proxy.SetTrap({.text = "CREATE OR REPLACE TRIGGER", .fault = Proxy::Fault::kCutServer});
  Program program({"cutover", "--source", proxy.Uri(), "--target", target.Uri()});
  WaitUntil("the trap", [&] {
    program.ExpectRunning();
    return proxy.HasSprung();
  });
  program.Signal(SIGKILL, 128 + SIGKILL);
  source.Sql("INSERT INTO item VALUES (3)");
  Command("cutover");
  EXPECT_EQ(target.Sql("SELECT count(*) FROM item"), "3");
}

TEST_F(FenceTest, IsNotCopiedByALaterMove) {
  Command("cutover");
  Database third(TargetCluster());
  CatchUp({"--slot=third", "--target", third.Uri()});
  third.Sql("INSERT INTO item VALUES (2)");
  EXPECT_EQ(third.Sql("SELECT to_regnamespace('pgbarge_fence')"), "");
}

TEST_F(FenceTest, NeedsAReadOnlySourceIfTheRoleCannotFence) {
  source.Sql(R"(CREATE ROLE reader LOGIN REPLICATION PASSWORD 'change-me';
                GRANT pg_read_all_data, pg_read_all_stats TO reader)");
  const Flags flags = {"--source=" + source.Uri() +
                       "?user=reader&password=change-me&target_session_attrs=read-write"};
  EXPECT_THAT(Command("cutover", flags, 1), Names("cannot fence", "default_transaction_read_only"));
  pg::Connection older = source.Connect();
  Must(older.Run("SET application_name = shop_app"));
  source.SetDefault("default_transaction_read_only = on");
  EXPECT_THAT(Command("cutover", flags, 1), Names("older than the read-only setting"));
  source.Sql(
      "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = "
      "'shop_app'");
  EXPECT_THAT(Command("cutover", flags), Not(Names("now refuses writes")));
}

TEST_F(FenceTest, FiresNoEventTrigger) {
  Both(R"(CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql
              AS 'BEGIN INSERT INTO public.item SELECT max(id) + 1 FROM public.item; END';
          CREATE EVENT TRIGGER audit ON ddl_command_start EXECUTE FUNCTION audit();
          ALTER EVENT TRIGGER audit ENABLE ALWAYS)");
  EXPECT_THAT(Command("cutover", {}, 1), Names("event trigger audit would fire"));
  Both("ALTER EVENT TRIGGER audit ENABLE");
  Command("cutover");
  EXPECT_EQ(source.Sql("TABLE item"), "1");
}

using FilteredFenceTest = ReplicationTest;

TEST_F(FilteredFenceTest, LeavesOtherRowsWritable) {
  if (source.Connect().server_version() < 150000) GTEST_SKIP() << "row filters need 15";
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, note json); INSERT INTO t VALUES (1), (100);
                CREATE PUBLICATION pgbarge FOR TABLE t WHERE (id < 100))");
  CatchUp();
  Command("cutover");
  source.Sql(
      "INSERT INTO t VALUES (200); UPDATE t SET id = 300 WHERE id = 100; DELETE FROM t WHERE id = "
      "200");
  for (const char* write : {"INSERT INTO t VALUES (2)", "UPDATE t SET id = 2 WHERE id = 300",
                            "UPDATE t SET id = 400 WHERE id = 1", "DELETE FROM t", "TRUNCATE t"}) {
    EXPECT_EQ(pg::SqlState(source.Connect().Run(write)), "25006") << write;
  }
}

TEST_F(FenceTest, AWaiverCoversOnlyTheFindingThatOfferedIt) {
  CatchUp({kNoDdl});
  Both("ALTER TABLE item ADD uid uuid DEFAULT gen_random_uuid()");
  source.Sql("GRANT SELECT ON item TO PUBLIC");
  const std::string grant = OfferedFlag(Command("cutover", {}, 1));
  EXPECT_THAT(Command("cutover", {grant}, 1), Names("rows differ"));
  Command("cutover", {"--accept-missing=public.item"}, 1);
  source.Sql("UPDATE item SET uid = uid; ALTER TABLE item OWNER TO pg_monitor");
  EXPECT_THAT(Command("cutover", {grant}, 1), Names("owner of table public.item"));
  target.Sql("ALTER TABLE item OWNER TO pg_monitor");
  Command("cutover", {OfferedFlag(Command("cutover", {}, 1))});
}

TEST_F(FenceTest, TheDatabasesGrantsMustBeOnTheTarget) {
  Both("CREATE ROLE shop");
  const auto configure = [](Database& database) {
    database.Sql(absl::StrFormat(R"(
        GRANT CREATE ON DATABASE %1$s TO shop; REVOKE CONNECT ON DATABASE %1$s FROM PUBLIC)",
                                 database.name()));
  };
  configure(source);
  EXPECT_THAT(Command("cutover", {}, 1), Names("GRANT CREATE", "REVOKE CONNECT"));
  configure(target);
  Command("cutover");
}

TEST_F(FenceTest, ThePrintedStepsDoNotDependOnTheEnvironment) {
  const std::string output =
      Program({"cutover"}, {"PGBARGE_SOURCE=" + source.Uri(), "PGBARGE_TARGET=" + target.Uri()})
          .Wait(0);
  EXPECT_THAT(output, AllOf(Names(absl::StrCat("port=", source.cluster().port()),
                                  absl::StrCat("port=", target.cluster().port())),
                            Not(Names("$PGBARGE")), Not(Names(source.cluster().password()))));
}

TEST(StandbySourceTest, ThatLagsIsNotCutOver) {
  const auto primary_cluster = NewSourceCluster();
  Database primary(*primary_cluster);
  if (primary.Connect().server_version() < 160000) GTEST_SKIP() << "a standby decodes from 16 on";
  Database target(TargetCluster());
  for (Database* side : {&primary, &target}) side->Sql("CREATE TABLE t (id int PRIMARY KEY)");
  primary.Sql("CREATE PUBLICATION pgbarge FOR TABLE t");

  const Standby standby(primary, "wal_receiver_timeout = 2s");
  const std::string& uri = standby.Uri();
  const Flags ends = {"--source", uri, "--target", target.Uri()};
  Program first(With({"replicate", kNoCopy, "--endpos=now"}, ends));
  WaitUntil("the first start", [&] {
    primary.Sql("SELECT pg_log_standby_snapshot()");
    return first.HasEnded();
  });
  first.Wait(0);

  primary.SetDefault("default_transaction_read_only = on");
  pg::Connection replay = Must(pg::Connection::Open({.connection_string = uri}));
  WaitUntil("the setting",
            [&] { return !Must(replay.Execute("TABLE pg_db_role_setting")).empty(); });
  WaitUntil("the pause", [&] {
    return Must(replay.Execute(
                    "SELECT pg_wal_replay_pause(); SELECT pg_get_wal_replay_pause_state()"))
               .front()
               .Text(0) == "paused";
  });
  primary.Sql("INSERT INTO t SELECT generate_series(1, 100)");
  EXPECT_THAT(Program(With({"cutover", "--timeout=4s"}, ends)).Wait(1),
              Names("standby", "last commits"));
  Must(replay.Run("SELECT pg_wal_replay_resume()"));
  WaitUntil("the rows", [&] { return !Must(replay.Execute("TABLE t")).empty(); });
  Program(With({"cutover"}, ends)).Wait(0);
  EXPECT_EQ(target.Sql("SELECT count(*) FROM t"), "100");
}

// pg_cron serves one database of each cluster.
class CronTest : public ::testing::Test {
 protected:
  void SetUp() override {
    for (Database* side : {&link_.source, &link_.target}) {
      if (side->Sql("SELECT 1 FROM pg_available_extensions WHERE name = 'pg_cron'").empty()) {
        GTEST_SKIP() << "these servers lack pg_cron";
      }
      side->Restart(StopMode::kFast, absl::StrFormat(R"(echo "shared_preload_libraries = pg_cron
          cron.database_name = %s" >>data/postgresql.conf)",
                                                     side->name()));
    }
    link_.source.Sql(kJob);
  }

  static constexpr const char* kJob = R"(
      CREATE EXTENSION pg_cron; CREATE TABLE charge (id int PRIMARY KEY);
      SELECT cron.schedule('bill', '0 0 30 2 *', 'INSERT INTO charge VALUES (1)'))";
  static constexpr const char* kActive =
      "SELECT jobname FROM cron.job WHERE active AND database = current_database()";

  std::unique_ptr<sandbox::Cluster> source_cluster_ = NewSourceCluster();
  std::unique_ptr<sandbox::Cluster> target_cluster_ = NewTargetCluster();
  Replication link_{*source_cluster_, *target_cluster_};
};

TEST_F(CronTest, AJobRunsOnOneEndAtATime) {
  link_.CatchUp();
  link_.source.Sql("SELECT cron.schedule('later', '0 0 31 2 *', 'SELECT')");
  link_.CatchUp();
  EXPECT_EQ(link_.target.Sql("TABLE cron.job"), "");
  link_.Command("verify");
  for (int run = 0; run < 2; ++run) {
    link_.Command("cutover");
    EXPECT_EQ(link_.target.Sql(absl::StrCat(kActive, " ORDER BY 1")), "bill\nlater");
    EXPECT_EQ(link_.source.Sql(kActive), "");
  }
  link_.target.Sql("SELECT cron.schedule('new', '0 0 31 4 *', 'SELECT')");
}

TEST_F(CronTest, AJobThatTheTargetRunsAlreadyIsABlocker) {
  link_.target.Sql(kJob);
  EXPECT_THAT(link_.CatchUp({kNoCopy}, 1), Names("on both ends", "SET active = false"));
  link_.target.Sql("UPDATE cron.job SET active = false");
  link_.CatchUp({kNoCopy});
  link_.Command("cutover");
  EXPECT_EQ(link_.target.Sql(kActive), "bill");
}

using LateDdlTest = ReplicationTest;

TEST_F(LateDdlTest, ARewriteBetweenTheComparisonAndTheFenceIsRefused) {
  source.Sql(R"(CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1);
                CREATE MATERIALIZED VIEW waits AS SELECT pg_advisory_xact_lock(1)::text)");
  CatchUp({kNoDdl});
  target.Sql("SELECT pg_advisory_lock(1)");
  Program cutover({"cutover", "--source", source.Uri(), "--target", target.Uri()});
  target.WaitForRow(
      "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted");
  source.Sql("ALTER TABLE t ALTER v TYPE int USING v + 1");
  target.Sql("SELECT pg_advisory_unlock(1)");
  EXPECT_THAT(cutover.Wait(1), Names("rewritten a table"));
}

}  // namespace
}  // namespace pgbarge::test::fence_test
