// The cutover at a real PgBouncer, under load, and with a fault at each of its steps.
#include <atomic>
#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tests/harness/files.h"
#include "tests/harness/pgbouncer.h"
#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::switch_test {
namespace {

using ::testing::Not;

sandbox::Cluster& LogicalTargetCluster() {
  static const auto cluster = NewTargetCluster({{"wal_level", "logical"}});
  return *cluster;
}

// Places orders through PgBouncer, one after the other, until the first fails.
class Shop {
 public:
  explicit Shop(const std::string& uri)
      : thread_([this, uri](const std::stop_token& stop) {
          absl::StatusOr<pg::Connection> session =
              pg::Connection::OpenBare({.connection_string = uri,
                                        .allows_pooler = true,
                                        .network_timeout = absl::Minutes(5)});
          for (status_ = session.status(); status_.ok() && !stop.stop_requested();) {
            status_ = session->Run(
                "INSERT INTO orders DEFAULT VALUES; INSERT INTO visits VALUES (1); SELECT "
                "pg_sleep(0.005)");
            if (status_.ok()) ++orders_;
          }
          has_ended_ = true;
        }) {}

  void WaitForMore() {
    const int wanted = orders_ + 3;
    WaitUntil("more orders", [&] { return orders_ >= wanted || has_ended_; });
  }

  // Expects that none has failed, and returns how many there were.
  std::string Close() {
    WaitForMore();
    thread_ = {};
    EXPECT_OK(status_);
    return absl::StrCat(orders_.load());
  }

 private:
  absl::Status status_;
  std::atomic<int> orders_ = 0;
  std::atomic<bool> has_ended_ = false;
  std::jthread thread_;
};

class SwitchTest : public ReplicationTest {
 protected:
  SwitchTest() : ReplicationTest(SourceCluster(), LogicalTargetCluster()) {
    source.Sql(R"(
        CREATE TABLE orders (id serial PRIMARY KEY); CREATE UNLOGGED TABLE visits (n int);
        CREATE TABLE audit (id int PRIMARY KEY);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note();
        ALTER TABLE orders ENABLE ALWAYS TRIGGER note)");
    CatchUp();
    shop.emplace(pooler.Uri());
    shop->WaitForMore();
  }

  // A test that has failed may have left PgBouncer paused.
  ~SwitchTest() override { Console().Run("RESUME pooled").IgnoreError(); }

  pg::Connection Console() const {
    return Must(
        pg::Connection::OpenBare({.connection_string = pooler->AdminUri(), .allows_pooler = true}));
  }

  std::string Edit() const { return pooler->CommandToPointAt(target.cluster(), target.name()); }

  Flags Switching(const std::string& command) const {
    return {"--pgbouncer=" + pooler->AdminUri(), "--switch-command=" + command};
  }

  std::unique_ptr<Program> StartSwitch(const std::string& command, const Flags& flags = {}) const {
    return std::make_unique<Program>(With(
        With({"cutover", "--source", source.Uri(), "--target", target.Uri()}, Switching(command)),
        flags));
  }

  Flags ViaProxies() const {
    return {"--source",
            to_source.Uri(),
            "--target",
            to_target.Uri(),
            "--pgbouncer-databases=pooled",
            absl::StrCat("--pgbouncer-target=127.0.0.1:", target.cluster().port())};
  }

  void WaitUntilPaused() const {
    pg::Connection console = Console();
    WaitUntil("the pause", [&] {
      const pg::Result entries = Must(console.Execute("SHOW DATABASES"));
      return entries.Texts(PQfnumber(entries.get(), "paused")).contains("1");
    });
  }

  static std::string Counts(Database& database) {
    return database.Sql(
        R"(SELECT count(*), (SELECT count(*) FROM audit), (SELECT count(*) FROM visits) FROM orders)");
  }

  void ExpectAllOrdersIn(Database& database) {
    const std::string orders = shop->Close();
    EXPECT_EQ(Counts(database), absl::StrCat(orders, "|", orders, "|", orders));
  }

  void ExpectTrafficAtTarget() {
    ExpectAllOrdersIn(target);
    EXPECT_NE(Counts(source), Counts(target));
    EXPECT_THAT(source.Connect().Run("INSERT INTO orders DEFAULT VALUES").message(),
                Names("has moved it"));
  }

  // Nothing of the attempt may be left, so that replication goes on and the next one works.
  void ExpectTrafficAtSource() {
    shop->WaitForMore();
    const std::string before = Counts(source);
    shop->WaitForMore();
    EXPECT_NE(Counts(source), before);
    EXPECT_EQ(ReadFile(pooler->file()), file_before);
    // Behind a link that is dead, the attempt's sessions would keep apply paused.
    to_target.Inject(Proxy::Fault::kCut);
    StartSwitch(Edit())->Wait(0);
    ExpectTrafficAtTarget();
  }

  PgBouncer pooler{source};
  const std::string file_before = ReadFile(pooler->file());
  Proxy to_source{source};
  Proxy to_target{target};
  std::optional<Shop> shop;
};

TEST_F(SwitchTest, NoQueryFailsAndNoneIsLost) {
  const auto replicate = Follow();
  EXPECT_THAT(StartSwitch(Edit())->Wait(0),
              Names("PgBouncer now leads to the target. Its clients waited", " ms"));
  ExpectTrafficAtTarget();
  EXPECT_THAT(StartSwitch(Edit())->Wait(1),
              Names("none of PgBouncer's databases leads to the source"));
}

TEST_F(SwitchTest, GoesThereAndBack) {
  // That trigger would fire again on the changes that come back.
  source.Sql("ALTER TABLE orders ENABLE TRIGGER note");
  StartSwitch(Edit(), {"--reverse"})->Wait(0);
  shop->WaitForMore();
  Program(With({"cutover", "--source", target.Uri(), "--target", source.Uri()},
               Switching(pooler->CommandToPointAt(source.cluster(), source.name()))))
      .Wait(0);
  ExpectAllOrdersIn(source);
}

TEST_F(SwitchTest, DryRunChangesAndPausesNothing) {
  const auto replicate = Follow();
  const std::string output = StartSwitch("exit 1", {"--dry-run", "--json"})->Wait(0);
  const auto report = nlohmann::json::parse(output.substr(output.find("{\n")));
  EXPECT_EQ(report["switched"], false);
  EXPECT_GT(report["pause_seconds"], 0);
  EXPECT_EQ(report["whole_tables"], 1);
  EXPECT_EQ(target.Sql("SELECT is_called, (SELECT count(*) FROM visits) FROM orders_id_seq"),
            "f|0");
  source.Sql("ALTER DATABASE " + source.name() + " SET session_preload_libraries = plpgsql");
  EXPECT_THAT(Command("cutover", {"--dry-run"}, 1), Names("session_preload_libraries"));
  source.Sql("ALTER DATABASE " + source.name() + " RESET ALL");
  ExpectTrafficAtSource();
}

TEST_F(SwitchTest, CommandThatFailsOrPointsElsewhereIsUndone) {
  EXPECT_THAT(StartSwitch("echo half >" + pooler->file() + "; exit 7")->Wait(1),
              Names("exited with 7", "goes on at the source"));
  EXPECT_THAT(StartSwitch("true")->Wait(1), Names("and not to the target"));
  EXPECT_THAT(StartSwitch(pooler->CommandToPointAt(target.cluster(), "postgres"))->Wait(1),
              Names("/postgres, and not to the target"));
  ExpectTrafficAtSource();
}

TEST_F(SwitchTest, RevertCommandTakesThePlaceOfTheSavedFile) {
  const std::string mark = source.cluster().directory() + "/reverted";
  StartSwitch(Edit() + "; false",
              {absl::StrCat("--revert-command=echo yes >", mark, "; ",
                            pooler->CommandToPointAt(source.cluster(), source.name()))})
      ->Wait(1);
  EXPECT_EQ(ReadFile(mark), "yes\n");
  ExpectTrafficAtSource();
}

TEST_F(SwitchTest, GivesUpOnATransactionOrACommandThatDoesNotEnd) {
  {
    pg::Connection client =
        Must(pg::Connection::OpenBare({.connection_string = pooler.Uri(), .allows_pooler = true}));
    Must(client.Run("BEGIN; SELECT"));
    EXPECT_THAT(StartSwitch(Edit(), {"--pause-timeout=2s"})->Wait(1),
                Names("gave up after 2s", "clients to end their transactions"));
  }
  EXPECT_THAT(StartSwitch(Edit() + "; sleep 600", {"--pause-timeout=3s"})->Wait(1),
              Names("gave up after 3s"));
  ExpectTrafficAtSource();
}

TEST_F(SwitchTest, NamesAWriterThatGoesAroundPgBouncer) {
  pg::Connection writer = source.Connect();
  Must(writer.Run("BEGIN; DELETE FROM audit WHERE id < 0"));
  EXPECT_THAT(StartSwitch(Edit())->Wait(1),
              Names(absl::StrCat("process ", writer.session().pid), "DELETE FROM audit"));
  Must(writer.Run("ROLLBACK"));
  ExpectTrafficAtSource();
}

TEST_F(SwitchTest, SchemaChangeJustBeforeThePauseArrives) {
  pg::Connection client =
      Must(pg::Connection::OpenBare({.connection_string = pooler.Uri(), .allows_pooler = true}));
  Must(client.Run("BEGIN; SELECT"));
  const auto cutover = StartSwitch(Edit(), {"--pause-timeout=2min"});
  WaitUntilPaused();
  Must(client.Run("CREATE SEQUENCE late; SELECT setval('late', 41); COMMIT"));
  cutover->Wait(0);
  EXPECT_EQ(target.Sql("SELECT nextval('late')"), "42");
  ExpectTrafficAtTarget();
}

class SignalTest : public SwitchTest, public ::testing::WithParamInterface<int> {
 protected:
  static int ExitCode() { return GetParam() == SIGKILL ? 128 + SIGKILL : 1; }
};

TEST_P(SignalTest, WhileItWaitsForThePause) {
  {
    pg::Connection client =
        Must(pg::Connection::OpenBare({.connection_string = pooler.Uri(), .allows_pooler = true}));
    Must(client.Run("BEGIN; SELECT"));
    const auto cutover = StartSwitch(Edit(), {"--pause-timeout=2min"});
    WaitUntilPaused();
    cutover->Signal(GetParam(), ExitCode());
  }
  ExpectTrafficAtSource();
}

// The edit comes from a child of the command, which would repeat it after the file is put back.
TEST_P(SignalTest, WhileTheCommandRuns) {
  StartSwitch(absl::StrCat("(while :; do ", Edit(), "; sleep 0.01; done) & ", Edit(),
                           "; sleep 0.2; kill -", GetParam(), " $PPID; sleep 600"),
              {"--pause-timeout=2min"})
      ->Wait(ExitCode());
  ExpectTrafficAtSource();
}

INSTANTIATE_TEST_SUITE_P(Switch, SignalTest, ::testing::Values(SIGKILL, SIGTERM, SIGHUP));

struct Step {
  const char* name;
  bool is_on_source;
  std::string text;
  Proxy::Trap::When when;
  bool is_switched;
  int skip = 0;
};

class StepTest : public SwitchTest, public ::testing::WithParamInterface<std::tuple<Step, bool>> {};

TEST_P(StepTest, TrafficGoesOn) {
  const auto& [step, is_killed] = GetParam();
  const auto replicate = Follow();
  Proxy& proxy = step.is_on_source ? to_source : to_target;
  proxy.SetTrap(
      {step.text, step.when, is_killed ? Proxy::Fault::kBlackHole : Proxy::Fault::kCut, step.skip});
  const auto cutover = StartSwitch(Edit(), With(ViaProxies(), {"--pause-timeout=2min"}));
  WaitUntil("the step", [&] { return proxy.HasSprung() || cutover->HasEnded(); });
  is_killed ? cutover->Signal(SIGKILL, 128 + SIGKILL) : cutover->Wait(1);
  EXPECT_TRUE(proxy.HasSprung());
  step.is_switched ? ExpectTrafficAtTarget() : ExpectTrafficAtSource();
}

const std::string kCommit("COMMIT\0", 7);
using enum Proxy::Trap::When;

INSTANTIATE_TEST_SUITE_P(
    Switch, StepTest,
    ::testing::Combine(
        ::testing::Values(
            Step{"Lock", true, "IN SHARE ROW EXCLUSIVE MODE", kAfter, false},
            Step{"Triggers", true, "CREATE OR REPLACE TRIGGER", kAfter, false},
            Step{"Sequences", false, "SELECT setval", kAfter, false, 1},
            Step{"LastSteps", false, "ENABLE ALWAYS", kAfter, false, 1},
            Step{"AfterReload", true, kCommit, kBefore, false},
            Step{"FenceCommitted", true, kCommit, kAfter, false},
            Step{"BeforeCommit", false, std::string("Q\0\0\0\x0b", 5) + kCommit, kBefore, false, 2},
            Step{"Committed", false, std::string("Q\0\0\0\x0b", 5) + kCommit, kAfter, true, 2}),
        ::testing::Bool()),
    [](const auto& info) {
      return absl::StrCat(std::get<0>(info.param).name, std::get<1>(info.param) ? "Killed" : "Cut");
    });

TEST_F(SwitchTest, KilledBetweenTheCommitAndTheResume) {
  const auto replicate = Follow();
  to_source.SetTrap({"SELECT pg_drop_replication_slot($1)"});
  const auto cutover =
      StartSwitch(Edit(), With(ViaProxies(), {"--reverse", "--accept-missing=replica_trigger"}));
  WaitUntil("the step", [&] { return to_source.HasSprung() || cutover->HasEnded(); });
  cutover->Signal(SIGKILL, 128 + SIGKILL);
  ExpectTrafficAtTarget();
  // The way back would lack what the target has been given since.
  to_source.Inject(Proxy::Fault::kCut);
  EXPECT_THAT(Command("cutover", {"--reverse"}, 1), Names("rows differ"));
}

TEST_F(SwitchTest, WrongUseIsExplained) {
  EXPECT_THAT(Command("cutover", {"--switch-command=true"}, 2), Names("--pgbouncer is missing"));
  EXPECT_THAT(Command("cutover", {"--pgbouncer=" + pooler->AdminUri()}, 2),
              Names("needs --switch-command"));
  EXPECT_THAT(Command("cutover", {"--pgbouncer=" + source.Uri(), "--switch-command=true"}, 1),
              Names("its database pgbouncer"));
  EXPECT_THAT(Command("cutover", With(Switching("true"), {"--pgbouncer-databases=other"}), 1),
              Names("no database \"other\"", "pooled"));
  RunBeside(source.cluster(), "mv pgbouncer.ini moved.ini");
  EXPECT_THAT(Command("cutover", Switching("true"), 1),
              ::testing::AllOf(Names("--revert-command"), Not(Names("waited"))));
}

}  // namespace
}  // namespace pgbarge::test::switch_test
