// Behind a real PgBouncer in transaction mode.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <future>

#include "absl/strings/str_format.h"
#include "lib/base/process.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test {
namespace {

// On a socket in the cluster's directory. It hands out its server connections in turn.
class PgBouncer {
 public:
  explicit PgBouncer(const Database& database) : directory_(database.cluster().directory()) {
    const std::string settings = directory_ + "/pgbouncer.ini";
    std::ofstream(settings) << absl::StreamFormat(
        "[databases]\npooled = host=127.0.0.1 port=%d dbname=%s user=postgres password=%s\n"
        "[pgbouncer]\nunix_socket_dir = %s\nauth_type = any\npool_mode = transaction\n"
        "default_pool_size = 4\nserver_round_robin = 1\n",
        database.cluster().port(), database.name(), database.cluster().password(), directory_);
    chmod(settings.c_str(), 0644);
    SpawnOptions options = {.arguments = {"/usr/sbin/pgbouncer", settings}};
    if (struct stat owner = {}; geteuid() == 0 && stat(directory_.c_str(), &owner) == 0) {
      options.user = {.uid = owner.st_uid, .gid = owner.st_gid};
    }
    pid_ = Must(Spawn(options));
    WaitUntil("PgBouncer", [this] { return PQping(Uri().c_str()) == PQPING_OK; });
    const std::array<Client, 3> clients = {Client(Uri()), Client(Uri()), Client(Uri())};
    for (const Client& client : clients) client.Sql("BEGIN");
    for (const Client& client : clients) client.Sql("COMMIT");
  }
  PgBouncer(const PgBouncer&) = delete;
  PgBouncer& operator=(const PgBouncer&) = delete;
  ~PgBouncer() {
    kill(pid_, SIGTERM);
    waitpid(pid_, nullptr, 0);
  }

  std::string Uri() const { return "dbname=pooled user=postgres port=6432 host=" + directory_; }

 private:
  std::string directory_;
  pid_t pid_;
};

class PgBouncerTest : public OutboxTest {
 protected:
  PgBouncer pooler{database};
};

TEST_F(PgBouncerTest, APublisherFallsBackByItself) {
  outbox::Publisher publisher({.database = pooler.Uri()});
  for (int i = 0; i < 20; ++i) Must(publisher.Publish({"orders", "x", "k"}));
  EXPECT_EQ(database.Sql("SELECT count(*) FROM pgbarge_outbox.event"), "20");
}

TEST_F(PgBouncerTest, ACallersTransactionFailsOnceAndCanBeRetried) {
  for (const bool prepares : {true, false}) {
    outbox::Publisher publisher({.prepared_statements = prepares});
    const Client client(pooler.Uri());
    int failures = 0;
    for (int i = 0; i < 20; ++i) {
      client.Sql("BEGIN");
      const absl::Status status = publisher.Publish(client.get(), {"orders", "x"}).status();
      client.Sql(status.ok() ? "COMMIT" : "ROLLBACK");
      if (status.ok()) continue;
      ++failures;
      EXPECT_THAT(status, Refused(absl::StatusCode::kUnavailable, "Run the transaction again"));
    }
    EXPECT_EQ(failures, prepares ? 1 : 0);
  }
  EXPECT_EQ(database.Sql("SELECT count(*) FROM pgbarge_outbox.event"), "39");
}

TEST_F(PgBouncerTest, TransactionalHandlersRunOnceAndLeaveNothingBehind) {
  database.Sql("CREATE TABLE effect (id int8)");
  Subscription subscription = Billing([](const Event& event, PGconn* connection, auto& /*stop*/) {
    PQclear(
        PQexec(connection, absl::StrFormat("INSERT INTO effect VALUES (%d)", event.id).c_str()));
    return absl::OkStatus();
  });
  subscription.max_attempts = 1;
  for (const bool prepares : {true, false}) {
    PublishNumbers(1, 500, "n % 10");
    EXPECT_OK(
        outbox::Dispatch({.database = pooler.Uri(), .prepared_statements = prepares, .drain = true},
                         {subscription}, {}));
  }
  EXPECT_EQ(database.Sql("SELECT count(*), count(DISTINCT id) FROM effect"), "1000|1000");

  const Client client(pooler.Uri());
  for (int server = 0; server < 4; ++server) {
    client.Sql(R"(DO $$ BEGIN
        ASSERT NOT EXISTS (SELECT pg_listening_channels());
        ASSERT current_setting('enable_seqscan') = 'on' AND current_setting('statement_timeout') = '0';
        END $$)");
  }
}

TEST_F(PgBouncerTest, ListensOnADirectConnection) {
  Journal journal;
  const Dispatcher dispatcher({.database = pooler.Uri(),
                               .listen_database = database.Uri(),
                               .poll_interval = absl::InfiniteDuration(),
                               .prepared_statements = false},
                              {Billing(journal.Handler())});
  outbox::Publisher publisher({.database = pooler.Uri()});
  for (size_t count = 1; count <= 5; ++count) {
    Must(publisher.Publish({"orders", "x"}));
    journal.WaitFor(count);
  }
}

TEST_F(PgBouncerTest, TheCommandsWorkAndWarnOnce) {
  Program({"outbox", "install", "--database", pooler.Uri(), "--retention=2 days"}).Wait(0);
  PublishNumbers(1, 3000);
  Program dispatch({"outbox", "dispatch", "--database", pooler.Uri(), "--subscription=billing",
                    "--topic=orders", "--drain"});
  dispatch.Wait(0);
  EXPECT_EQ(dispatch.CountInOutput("\"payload\""), 3000);
  EXPECT_EQ(dispatch.CountInOutput("WARNING"), 1);
  EXPECT_THAT(Program({"outbox", "status", "--database", pooler.Uri()}).Wait(0),
              Names("48h", "0 pending"));
}

}  // namespace
}  // namespace pgbarge::test
