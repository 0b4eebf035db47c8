// What an operator relies on over weeks: waits and stops that name their cause, and the service.
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::operation_test {
namespace {

using ::testing::Not;

constexpr const char* kTable = "CREATE TABLE t (id int PRIMARY KEY, body text)";

class OperationTest : public ReplicationTest {
 protected:
  static std::string Process(const pg::Connection& session) {
    return absl::StrCat("process ", session.session().pid, " (role postgres");
  }
};

TEST_F(OperationTest, NewSlotNamesTheTransactionThatItWaitsForWithoutItsPassword) {
  source.Sql(kTable);
  pg::Connection writer = source.Connect();
  Must(writer.Run("BEGIN; CREATE ROLE slow PASSWORD 's3cret'"));
  const auto replicate = Start({"--endpos=now"});
  replicate->WaitForOutput("waiting on the source for " + Process(writer));
  Must(writer.Run("ROLLBACK"));
  EXPECT_THAT(replicate->Wait(0),
              ::testing::AllOf(Names("idle in transaction, for 00:00:", "CREATE ROLE slow"),
                               Not(Names("s3cret"))));
}

TEST_F(OperationTest, LocksOnEitherEndAreNamed) {
  Both("CREATE TABLE bare (n int)");
  pg::Connection reader = source.Connect();
  Must(reader.Run("BEGIN; TABLE bare"));
  const auto replicate = Start({kNoCopy, "--keyless=full"});
  replicate->WaitForOutput("Locks are held by " + Process(reader));
  Must(reader.Run("ROLLBACK"));
  replicate->WaitForOutput("replicating slot");

  pg::Connection locker = target.Connect();
  Must(locker.Run("BEGIN; LOCK bare"));
  source.Sql("INSERT INTO bare VALUES (1)");
  replicate->WaitForOutput("waiting on the target for " + Process(locker));
  Must(locker.Run("ROLLBACK"));
  WaitUntilApplied(*replicate);
}

TEST_F(OperationTest, FrozenBackendIsNamed) {
  Attach(kTable);
  const auto replicate = Follow({"--network-timeout=2s"});
  const int pid = std::stoi(target.Sql(
      "SELECT min(pid) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"));
  {
    kill(pid, SIGSTOP);
    const absl::Cleanup thaw = [&] { kill(pid, SIGCONT); };
    source.Sql("INSERT INTO t VALUES (1)");
    // It was either idle, and keeps the pause lock from the next session, or at work.
    WaitUntil("the cause",
              [&] { return replicate->CountInOutput(absl::StrCat("target's process ", pid)) > 0; });
  }
  WaitUntilApplied(*replicate);
}

TEST_F(OperationTest, ConnectionThatIsLostAtTheStartNamesItsServer) {
  source.Sql(kTable);
  for (Database* side : {&source, &target}) {
    Proxy proxy(*side);
    proxy.SetTrap({side == &source ? "pg_publication" : "pg_tables", Proxy::Trap::When::kBefore,
                   Proxy::Fault::kCut});
    const std::string end = side == &source ? "source" : "target";
    EXPECT_THAT(CatchUp({"--" + end, proxy.Uri()}, 1), Names("lost the connection to the " + end));
  }
}

#ifndef PGBARGE_SANITIZED
TEST_F(OperationTest, RowThatMemoryCannotHoldIsAStopThatNamesItsTable) {
  Attach(kTable);
  source.Sql("INSERT INTO t VALUES (1, repeat('x', 200 << 20))");
  // The first limit is met by libpq, and the second by pgbarge's own copy.
  for (const char* kilobytes : {"350000", "600000"}) {
    Program replicate(
        "/bin/sh",
        {"-c", absl::StrCat("ulimit -d ", kilobytes, "; exec \"$@\""), "sh", kPgbarge, "replicate",
         "--endpos=now", "--source", source.Uri(), "--target", target.Uri()},
        {}, -1);
    EXPECT_THAT(replicate.Wait(1), Names("out of memory", "a row of 200 MB in table public.t"));
  }
  CatchUp();
  EXPECT_EQ(target.Sql("SELECT length(body) >> 20 FROM t"), "200");
}
#endif

TEST_F(OperationTest, SecondStreamOfASessionPreparesItsOwnStatements) {
  source.Sql(
      R"(CREATE TABLE a (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1, 0); CREATE TABLE b (id int PRIMARY KEY))");
  CatchUp({kNoDdl});
  // Table b is then copied again, and apply catches up with that snapshot in a stream of its own.
  target.Sql(
      "UPDATE pgbarge.tables SET pending = true WHERE table_name = 'b'; UPDATE "
      "pgbarge.replications SET is_copied = false");
  source.Sql("UPDATE a SET n = 1");
  const auto replicate = Follow();
  source.Sql("UPDATE a SET n = 2");
  WaitUntilApplied(*replicate);
  EXPECT_THAT(replicate->Output(),
              ::testing::AllOf(Names("catching up slot"), Not(Names("already exists"))));
  ExpectEqual();
}

TEST_F(OperationTest, ConnectionSettingsWorkAsInPsql) {
  Both("CREATE DATABASE \"ends in a space \"");
  const Flags ends = {"--source", source.cluster().Uri("ends%20in%20a%20space%20?sslmode=prefer"),
                      "--target", target.cluster().Uri("ends%20in%20a%20space%20?sslmode=prefer")};
  Program(With({"check"}, ends), {"PGSSLMODE=require", "PGDATABASE=other"}).Wait(0);
  EXPECT_THAT(Program(With({"check"}, ends), {"PGCONNECT_TIMEOUT=soon"}).Wait(1),
              Names("\"soon\"", "connect_timeout"));
  const std::string services = source.cluster().directory() + "/services";
  std::ofstream(services) << "[old]\nconnect_timeout=later\n";
  EXPECT_THAT(
      Program({"check", "--source", source.Uri() + "?service=old", "--target", target.Uri()},
              {"PGSERVICEFILE=" + services})
          .Wait(1),
      Names("\"later\""));
}

TEST_F(OperationTest, HintsOnAHostedServerAreInItsTerms) {
  const auto hosted = NewSourceCluster({{"wal_level", "replica"}});
  Database database(*hosted);
  database.Sql(
      "CREATE ROLE rds_superuser; CREATE ROLE mover LOGIN PASSWORD 'x'; CREATE TABLE t (id int "
      "PRIMARY KEY)");
  EXPECT_THAT(
      Command("check", {"--source", database.Uri() + "?user=mover&password=x"}, 1),
      ::testing::AllOf(Names("rds.logical_replication = 1", "GRANT rds_replication TO \"mover\""),
                       Not(Names("ALTER SYSTEM SET wal", "ALTER SYSTEM SET max"))));
}

TEST_F(OperationTest, ServiceWaitsReportsSurvivesAHangupAndStaysDropped) {
  Both(kTable);
  const std::string state = source.cluster().directory() + "/started";
  const std::string name = absl::StrCat("pgbarge-test-", getpid());
  const FileDescriptor systemd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address = {.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], name.size());
  ASSERT_EQ(bind(systemd.get(), reinterpret_cast<sockaddr*>(&address),
                 offsetof(sockaddr_un, sun_path) + 1 + name.size()),
            0);
  const auto wait_for_notice = [&](const std::string& text) {
    WaitUntil(text, [&] {
      std::array<char, 256> notice = {};
      return recv(systemd.get(), notice.data(), notice.size() - 1, 0) > 0 &&
             ::testing::Matches(Names("READY=1\nWATCHDOG=1", text))(std::string(notice.data()));
    });
  };
  const Flags flags = {kNoCopy, "--wait-for-servers", "--state-file=" + state};
  const auto allow_connections = [&](const char* allowed) {
    Must(Must(pg::Connection::Open({.connection_string = target.cluster().Uri()}))
             .Run(absl::StrCat("ALTER DATABASE ", target.name(), " ALLOW_CONNECTIONS ", allowed)));
  };
  allow_connections("false");
  Program service(With({"replicate", "--source", source.Uri(), "--target", target.Uri()}, flags),
                  {"NOTIFY_SOCKET=@" + name});
  wait_for_notice("STATUS=reconnecting");
  allow_connections("true");
  wait_for_notice("STATUS=replicating");
  service.Send(SIGHUP);
  service.WaitForOutput("SIGHUP");
  source.Sql("INSERT INTO t VALUES (1)");
  WaitUntilApplied(service);
  service.Signal(SIGTERM, 0);

  CatchUp(flags);
  Command("drop");
  EXPECT_THAT(CatchUp(flags, 1), Names("it was dropped", "--state-file"));
  EXPECT_EQ(Traces(), "");
  std::filesystem::remove(state);
  CatchUp(flags);
}

}  // namespace
}  // namespace pgbarge::test::operation_test
