// Behind a real PgBouncer in transaction mode.
#include "tests/harness/pgbouncer.h"

#include <future>

#include "absl/strings/str_format.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::pgbouncer_test {
namespace {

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
}  // namespace pgbarge::test::pgbouncer_test
