// Installing the outbox, its grants, and moving it to another database.
#include <csignal>
#include <fstream>
#include <future>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/wait.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::setup_test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename Matcher>
void ExpectEverythingRefused(const Database& database, const Matcher& matcher) {
  outbox::Publisher publisher({.database = database.Uri()});
  const Client client(database.Uri());
  client.Sql("BEGIN");
  for (const absl::Status& status : {publisher.Publish({"t", "x"}).status(),
                                     publisher.PublishBatch({{"t", "x"}, {"t", "y"}}).status(),
                                     publisher.Publish(client.get(), {"t", "x"}).status()}) {
    EXPECT_EQ(status.code(), StatusCode::kFailedPrecondition);
    EXPECT_THAT(std::string(status.message()), matcher);
  }
  for (const Flags& command : std::vector<Flags>{{"publish", "--topic=t"},
                                                 {"dispatch", "--topic=t", "--subscription=s"},
                                                 {"status"},
                                                 {"dead"},
                                                 {"redrive", "--subscription=s"},
                                                 {"unsubscribe", "--subscription=s"}}) {
    EXPECT_THAT(Program(With({"outbox"}, command), {"PGBARGE_DATABASE=" + database.Uri()}).Wait(1),
                matcher);
  }
}

TEST(SetupTest, AMissingSchemaIsNamedWithItsRemedy) {
  const Database database(TargetCluster());
  ExpectEverythingRefused(database, Names("pgbarge_outbox", "pgbarge outbox install"));
}

TEST(SetupTest, ANewerSchemaIsLeftAlone) {
  Outbox outbox;
  Journal journal;
  Dispatcher running(outbox.Options(), {Billing(journal.Handler())});
  outbox.database.WaitForRow("TABLE pgbarge_outbox.worker");
  outbox.database.Sql("UPDATE pgbarge_outbox.version SET version = 99");
  const auto is_explained = Names("version 99", "newer", "Upgrade pgbarge");
  ExpectEverythingRefused(outbox.database, is_explained);
  EXPECT_THAT(std::string(running.Wait().message()), is_explained);
  EXPECT_THAT(Program({"outbox", "install", "--database", outbox.database.Uri()}).Wait(1),
              is_explained);
  EXPECT_EQ(outbox.database.Sql("TABLE pgbarge_outbox.event"), "");
}

TEST(SetupTest, ManyCanInstallAtOnceUnderAnyDefaults) {
  Database database(TargetCluster(), "ENCODING 'SQL_ASCII' TEMPLATE template0");
  for (const char* setting : {"default_transaction_isolation = serializable", "search_path = ''",
                              "standard_conforming_strings = off", "DateStyle = German",
                              "IntervalStyle = sql_standard", "client_encoding = LATIN1"}) {
    database.SetDefault(setting);
  }
  std::array<std::future<absl::Status>, 4> installs;
  for (auto& install : installs) {
    install = std::async([&] { return outbox::Install({.database = database.Uri()}); });
  }
  for (auto& install : installs) EXPECT_OK(install.get());

  Must(outbox::Publisher({.database = database.Uri()}).Publish({"orders", "é\\", "k"}));
  // No dispatcher could read it.
  EXPECT_THAT(database.Connect().Run(R"(SELECT pgbarge_outbox.publish('orders', E'\xFF'))"),
              Refused(StatusCode::kFailedPrecondition, "UTF8"));
  Journal journal;
  EXPECT_OK(outbox::Dispatch({.database = database.Uri(), .drain = true},
                             {Billing(journal.Handler([](const Event& event, auto& /*stop*/) {
                               return event.attempt > 1 ? absl::OkStatus()
                                                        : absl::AbortedError("é");
                             }))},
                             {}));
  EXPECT_THAT(journal.Entries(), ElementsAre("é\\"));
}

TEST(SetupTest, TheDocumentedGrantsSuffice) {
  Outbox outbox;
  outbox.database.Sql("CREATE ROLE app LOGIN PASSWORD 'p'; CREATE ROLE relay LOGIN PASSWORD 'p'");
  std::ifstream page("docs/outbox.md");
  for (std::string line; std::getline(page, line);) {
    if (absl::StartsWith(line, "GRANT ")) outbox.database.Sql(line);
  }
  const std::string uri = outbox.database.Uri() + "?password=p&user=";
  Must(outbox::Publisher({.database = uri + "app"})
           .PublishBatch({{"orders", "x", "k", {}, "d"}, {"orders", "y", "k"}}));
  Client(uri + "app")
      .Sql("SELECT pgbarge_outbox.publish('t', '', n::text) FROM generate_series(1, 99) n");
  Client(uri + "relay").Sql(R"(SELECT pgbarge_outbox.subscribe('sql', 't');
      SELECT pgbarge_outbox.ack('sql', lease, ARRAY[id]) FROM pgbarge_outbox.read('sql', 200))");
  Must(outbox::Install({.database = outbox.database.Uri(), .retention = absl::Milliseconds(1)}));
  Journal journal;
  const Dispatcher dispatcher({.database = uri + "relay", .lease = absl::Seconds(2)},
                              {Billing([&](const Event& event, PGconn* /*unused*/, auto& /*stop*/) {
                                if (event.attempt == 1) return absl::AbortedError("once");
                                journal.Add(event.payload);
                                return absl::OkStatus();
                              })});
  journal.WaitFor(2);
  outbox.database.WaitForRow("SELECT WHERE NOT EXISTS (TABLE pgbarge_outbox.event)");
  Must(outbox::ReadStatus(uri + "relay"));
}

// The dump is from release d3799c0. Subscription "billing" has handled event 1, has 2 dead, 3 dead
// and blocking, 4 parked behind that, and 5 and 6 pending.
TEST(SetupTest, Format1IsUpgradedWithAllItsEvents) {
  Outbox outbox;
  Database& database = outbox.database;
  Must(outbox::Uninstall({.database = database.Uri()}));
  std::ifstream dump("tests/outbox/format_1.sql");
  Client(database.Uri()).Sql({std::istreambuf_iterator<char>(dump), {}});
  outbox::Publisher publisher({.database = database.Uri()});
  EXPECT_EQ(Must(publisher.Publish({"orders", "seven", "b"})), 7);
  EXPECT_THAT(std::string(outbox::ReadStatus(database.Uri()).status().message()),
              Names("older", "outbox install"));
  const Client open(database.Uri());
  open.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'eight', 'b')");
  EXPECT_THAT(std::string(outbox::Install({.database = database.Uri()}).message()),
              Names("An open transaction"));
  open.Sql("COMMIT");
  Must(outbox::Install({.database = database.Uri()}));

  EXPECT_EQ(Must(publisher.Publish({"orders", "again", "b", {}, "once"})), outbox::kDuplicate);
  Must(publisher.Publish({"orders", "nine", "b"}));
  const std::vector<outbox::DeadLetter> dead = outbox.Dead();
  ASSERT_EQ(dead.size(), 2);
  EXPECT_EQ(dead[0].event.topic + dead[0].event.headers.at("h") + dead[0].error,
            "ordersvthe command exited with 1");
  Journal journal;
  Subscription billing = Billing(journal.Handler());
  billing.concurrency = 1;
  outbox.Drain(billing);
  EXPECT_THAT(journal.Entries(), ElementsAre("five"));
  Must(outbox::Redrive(database.Uri(), "billing", {}));
  outbox.Drain(billing);
  EXPECT_THAT(journal.Entries(),
              ElementsAre("five", "two", "three", "four", "six", "seven", "eight", "nine"));
  EXPECT_EQ(
      database.Sql(R"(SELECT count(DISTINCT lane) FROM pgbarge_outbox.event WHERE key = 'b')"),
      "1");
}

TEST(SetupTest, TheExampleRuns) {
  const Database database(TargetCluster());
  for (const char* total : {"42", "84"}) {
    EXPECT_THAT(Program("examples/outbox", {database.Uri()}, {}, -1).Wait(0),
                HasSubstr(absl::StrCat("ada owes ", total)));
  }
}

// It is moved while events are published, handled and retired, and arrives with all kinds of
// unfinished business.
TEST(SetupTest, AnOutboxGoesOnAfterACutover) {
  Replication replication;
  Database& source = replication.source;
  Must(outbox::Install({.database = source.Uri(), .retention = absl::Milliseconds(300)}));
  // The source's xids, like its OIDs, must mean nothing on the target.
  source.Sql(R"(CREATE TABLE effect (id int8 PRIMARY KEY, payload text);
                DO $$ BEGIN FOR i IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$)");
  std::atomic<bool> has_moved = false;
  Subscription subscription = Billing([&](const Event& event, PGconn* connection, auto& /*stop*/) {
    if (event.key == "stuck" && !has_moved) return absl::AbortedError("not here");
    PQclear(PQexec(
        connection,
        absl::StrCat("INSERT INTO effect VALUES (", event.id, ", '", event.payload, "')").c_str()));
    return absl::OkStatus();
  });
  subscription.max_attempts = 2;
  subscription.block_key_when_dead = true;

  std::atomic<int> published = 0;
  const auto publish = [&](outbox::Publisher& publisher) {
    const int number = ++published;
    Must(publisher.Publish({"orders", absl::StrCat(number), number % 50 == 0 ? "stuck" : "k"}));
  };
  outbox::Publisher on_source({.database = source.Uri()});
  const Client late(source.Uri());
  std::unique_ptr<Program> replicate;
  {
    const Dispatcher dispatcher({.database = source.Uri(), .lease = absl::Seconds(2)},
                                {subscription});
    const std::jthread writer([&](const std::stop_token& stop) {
      while (Sleep(absl::Milliseconds(5), stop).ok()) publish(on_source);
    });
    source.WaitForRow("TABLE pgbarge_outbox.dead");
    replicate = replication.Follow();
    replication.WaitUntilApplied(*replicate);
    source.WaitForRow(
        absl::StrCat("SELECT FROM pgbarge_outbox.event HAVING min(id) > ", published.load()));
    late.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'undone')");
    late.Sql("ROLLBACK; BEGIN; SELECT pgbarge_outbox.publish('orders', 'late')");
    source.WaitForRow(absl::StrCat("SELECT FROM effect WHERE id > ", published + 10));
  }
  late.Sql("COMMIT");
  publish(on_source);
  Program killed({"outbox", "dispatch", "--database", source.Uri(), "--subscription=shipping",
                  "--topic=orders", "--exec=sleep 9", "--lease=1s"});
  source.WaitForRow("SELECT FROM pgbarge_outbox.progress WHERE worker IS NOT NULL");
  killed.Signal(SIGKILL, 128 + SIGKILL);

  const outbox::DispatcherOptions on_target = {.database = replication.target.Uri(), .drain = true};
  EXPECT_THAT(outbox::Dispatch(on_target, {subscription}, {}),
              Refused(StatusCode::kFailedPrecondition, "is behind the log", "cut over"));
  replication.Command("cutover");
  replication.Command("verify");
  replicate->Signal(SIGTERM, 0);
  has_moved = true;

  const int retained =
      std::stoi(replication.target.Sql("SELECT count(*) FROM pgbarge_outbox.event"));
  outbox::Publisher publisher({.database = replication.target.Uri()});
  for (int i = 0; i < 100; ++i) publish(publisher);
  EXPECT_EQ(Must(outbox::Redrive(replication.target.Uri(), "billing", {})), 1);
  Journal shipped;
  EXPECT_OK(
      outbox::Dispatch(on_target, {subscription, {"shipping", "orders", shipped.Handler()}}, {}));
  EXPECT_EQ(replication.target.Sql("SELECT count(*), count(DISTINCT payload) FROM effect"),
            absl::StrCat(published + 1, "|", published + 1));
  EXPECT_EQ(shipped.size(), retained + 100);
  EXPECT_EQ(replication.target.Sql("TABLE pgbarge_outbox.dead"), "");
}

}  // namespace
}  // namespace pgbarge::test::setup_test
