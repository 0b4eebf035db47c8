// Connections that are cut, stall, or stay half-open.
#include <csignal>

#include "tests/harness/files.h"
#include "tests/harness/pgbouncer.h"
#include "tests/harness/transfer_workload.h"

namespace pgbarge::test::network_test {
namespace {

using ::testing::Not;
using Fault = Proxy::Fault;
using When = Proxy::Trap::When;

constexpr std::array kFaultNames = {"Cut", "BlackHole", "CutClient", "CutServer"};

class NetworkFaultTest : public BankTest, public ::testing::WithParamInterface<Fault> {
 protected:
  void ExpectItRecovers(absl::FunctionRef<void(Program&)> strike) {
    const auto program = Follow(ViaProxies());
    {
      const std::jthread writer = StartWriter();
      WatchProgress(*program, 100);
      strike(*program);
      program->WaitForOutput("reconnecting in");
      program->WaitForOutput("replicating slot", 2);
      WatchProgress(*program, 100);
    }
    WaitUntilApplied(*program);
    ExpectEqual();
  }

  void ExpectItRecoversFrom(Proxy& proxy, const std::string& text, When when) {
    ExpectItRecovers([&](Program& program) {
      proxy.SetTrap({.text = text, .when = when, .fault = GetParam()});
      WaitUntilSprung(proxy, program);
    });
  }
};

TEST_P(NetworkFaultTest, OnAllConnectionsToTheSource) {
  ExpectItRecovers([&](Program&) { EXPECT_GT(to_source.Inject(GetParam()), 1); });
}

TEST_P(NetworkFaultTest, OnTheStreamAlone) {
  ExpectItRecoversFrom(to_source, std::string(Proxy::kStatusUpdate), When::kBefore);
}

TEST_P(NetworkFaultTest, BeforeCommitArrives) {
  ExpectItRecoversFrom(to_target, "COMMIT", When::kBefore);
}

TEST_P(NetworkFaultTest, BeforeCommitIsAcknowledged) {
  ExpectItRecoversFrom(to_target, "COMMIT", When::kAfter);
}

TEST_P(NetworkFaultTest, DuringSqlDecoding) {
  source.Sql("CALL transfers(15000)");
  to_source.SetTrap({.text = "pg_logical_slot_get_binary_changes", .fault = GetParam(), .skip = 1});
  CatchUp(With(ViaProxies(), {"--catch-up-lag=64kB"}));
  EXPECT_TRUE(to_source.HasSprung());
  ExpectEqual();
  // Its temporary slot would hold WAL for as long as the session lingers.
  source.WaitForRow("SELECT FROM pg_replication_slots HAVING count(*) = 1");
}

INSTANTIATE_TEST_SUITE_P(, NetworkFaultTest,
                         ::testing::Values(Fault::kCut, Fault::kBlackHole, Fault::kCutClient,
                                           Fault::kCutServer),
                         [](const auto& info) { return kFaultNames[info.index]; });

using NetworkTest = BankTest;

TEST_F(NetworkTest, OutageOfEitherServerIsRetriedUntilItEnds) {
  const auto program = Follow(ViaProxies());
  for (const auto& [proxy, name] :
       {std::pair(&to_source, "source"), std::pair(&to_target, "target")}) {
    const std::jthread writer = StartWriter();
    WatchProgress(*program, 100);
    proxy->SetStalled(true);
    program->WaitForOutput(absl::StrCat("could not connect to the ", name));
    proxy->SetStalled(false);
    WatchProgress(*program, 100);
  }
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(NetworkTest, SilenceIsNoticedUnderARoleThatSwitchesToAnother) {
  target.Sql(R"(CREATE ROLE owner; GRANT pg_read_all_data, pg_write_all_data TO owner;
                CREATE ROLE login LOGIN SUPERUSER PASSWORD 'x';
                ALTER ROLE login SET role = owner)");
  if (target.Connect().server_version() < 150000) GTEST_SKIP() << "only a superuser can apply";
  target.Sql("GRANT SET ON PARAMETER session_replication_role TO owner");
  const auto program =
      Follow(With(ViaProxies(), {"--target=" + to_target.Uri() + "&user=login&password=x"}));
  EXPECT_GT(to_target.Inject(Fault::kBlackHole), 0);
  source.Sql(kTransfers);
  program->WaitForOutput("the connection has gone silent");
  WaitUntilApplied(*program);
  ExpectEqual();
}

TEST_F(NetworkTest, SignalStopsItDuringAnOutage) {
  const auto program = Follow(With(ViaProxies(), {"--network-timeout=1h"}));
  const std::jthread writer = StartWriter();
  WatchProgress(*program, 100);
  to_source.SetStalled(true);
  to_target.SetStalled(true);
  EXPECT_THAT(program->Signal(SIGTERM, 0), Names("stopped at"));
}

TEST_F(NetworkTest, SlowStatementAndQuietSourceAreNoOutage) {
  const auto program = Follow(ViaProxies());
  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK ledger"));
  source.Sql(kTransfers);
  target.WaitForRow("SELECT FROM pg_locks WHERE waitstart < clock_timestamp() - interval '5 s'");
  Must(locker.Run("COMMIT"));
  WaitUntilApplied(*program);
  ExpectEqual();
  EXPECT_THAT(program->Output(), Not(Names("reconnecting")));
}

TEST_F(NetworkTest, DeadLinkDoesNotBlockAShutdownOfTheSource) {
  const auto program = Follow(ViaProxies());
  source.Sql(kTransfers);
  EXPECT_GT(to_source.Inject(Fault::kBlackHole), 1);
  source.Sql(kTransfers);
  source.Restart(StopMode::kFast);
  WaitUntilApplied(*program);
  ExpectEqual();
}

using ConnectionTest = ReplicationTest;

TEST_F(ConnectionTest, APoolerIsRefusedBeforeAnySettingIsChanged) {
  Both("CREATE TABLE t (id int PRIMARY KEY)");
  for (const auto& [flag, database] : {std::pair("--source", &source), {"--target", &target}}) {
    const PgBouncer pooler(*database);
    EXPECT_THAT(Command("check", {kNoCopy, flag, pooler.Uri()}, 1), Names("pooler"));
    pg::Connection application =
        Must(pg::Connection::OpenBare({.connection_string = pooler.Uri(), .allows_pooler = true}));
    for (int turn = 0; turn < 8; ++turn) {
      EXPECT_TRUE(Must(application.Execute(R"(SELECT FROM pg_settings WHERE source = 'session'
          AND name IN ('search_path', 'session_replication_role', 'row_security', 'jit'))"))
                      .empty());
    }
  }
}

TEST_F(ConnectionTest, NoPasswordStaysInTheProcessList) {
  Attach("CREATE TABLE t (id int PRIMARY KEY)");
  const auto program = Follow({"--target=" + target.Uri()});
  EXPECT_THAT(ReadFile(absl::StrCat("/proc/", program->pid(), "/cmdline")),
              AllOf(Names("replicate", "--source", "--target="),
                    ::testing::Not(Names(source.cluster().password())),
                    ::testing::Not(Names(target.cluster().password()))));
}

TEST_F(ConnectionTest, AUserMappingsPasswordIsNotPrinted) {
  source.Sql(R"(CREATE ROLE analyst; CREATE TABLE t (id int PRIMARY KEY);
      CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;
      CREATE USER MAPPING FOR analyst SERVER s OPTIONS (user 'remote', secret_key 'made-up'))");
  EXPECT_THAT(Command("check", {"--no-owner", "--no-acl"}, 1),
              AllOf(Names("USER MAPPING"), ::testing::Not(Names("made-up"))));
}

}  // namespace
}  // namespace pgbarge::test::network_test
