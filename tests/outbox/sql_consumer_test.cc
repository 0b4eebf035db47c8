// Consuming the outbox from SQL.
#include <future>

#include "absl/strings/str_cat.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::sql_consumer_test {
namespace {

class SqlConsumerTest : public OutboxTest {
 protected:
  SqlConsumerTest() {
    database.Sql(R"(
        SELECT pgbarge_outbox.subscribe('billing', 'orders', max_attempts => 2, first_retry_delay => '0');
        CREATE TABLE got AS SELECT * FROM pgbarge_outbox.read('billing'))");
  }

  // Returns the payloads, each with its attempt.
  std::string Read(const std::string& lease = "1 hour") {
    return database.Sql(absl::StrCat(
        "WITH batch AS (INSERT INTO got SELECT * FROM pgbarge_outbox.read('billing', 10, '", lease,
        "') RETURNING *) SELECT string_agg(payload || attempt, ' ' ORDER BY id) FROM batch"));
  }
  absl::Status Settle(const std::string& call, const std::string& event) const {
    return database.Connect().Run(absl::StrCat(
        "SELECT pgbarge_outbox.", call, " FROM got WHERE payload || attempt = '", event, "'"));
  }
  absl::Status Ack(const std::string& event) const {
    return Settle("ack('billing', lease, ARRAY[id])", event);
  }
  void Fail(const std::string& event) const {
    Must(Settle("fail('billing', lease, id, 'no')", event));
  }
};

TEST_F(SqlConsumerTest, AKeyWaitsForItsRetriesAndGoesOnAfterADeath) {
  Publish("a", "k");
  Publish("b", "k");
  Publish("c", "j");
  EXPECT_EQ(Read(), "a1 c1");
  EXPECT_EQ(Read(), "");
  Must(Ack("c1"));
  Fail("a1");
  EXPECT_EQ(Read(), "a2");
  Fail("a2");
  EXPECT_EQ(Read(), "b1");
  Must(Ack("b1"));
  EXPECT_EQ(Dead().at(0).error, "no");
  EXPECT_EQ(Status().pending + Status().parked, 0);
}

TEST_F(SqlConsumerTest, ALeaseThatRunsOutIsAFailedAttempt) {
  Publish("a", "k");
  Publish("b", "k");
  EXPECT_EQ(Read("1 us"), "a1");
  EXPECT_EQ(Read("1 us"), "a2");
  EXPECT_THAT(std::string(Ack("a1").message()), Names("not under this lease"));
  EXPECT_EQ(Read(), "b1");
  EXPECT_EQ(Dead().at(0).error, "its lease ran out");
}

TEST_F(SqlConsumerTest, ALateCommitArrivesAndARollbackIsForgotten) {
  const Client late(database.Uri());
  late.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'late')");
  database.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'undone'); ROLLBACK");
  Publish("early");
  EXPECT_EQ(Read(), "early1");
  EXPECT_EQ(Read() + Read(), "");
  late.Sql("COMMIT");
  EXPECT_EQ(Read(), "late1");
  WaitUntil("the id gap to close", [&] {
    return Read().empty() &&
           database.Sql("SELECT lower(unfinished) FROM pgbarge_outbox.progress") == "4";
  });
}

TEST_F(SqlConsumerTest, SeveralConsumersTakeEachEventOnceAndInOrder) {
  database.Sql("ALTER TABLE got ADD place serial");
  const auto consume = [&] {
    pg::Connection connection = database.Connect();
    while (Must(connection.Execute("SELECT count(*) FROM public.got")).front().Int(0) < 1500) {
      const pg::Result batch = Must(connection.Execute(
          "SELECT lease, array_agg(id) FROM pgbarge_outbox.read('billing') GROUP BY 1"));
      if (batch.empty()) continue;
      Must(connection.Query(R"(
          INSERT INTO public.got (id, key)
          SELECT id, key FROM pgbarge_outbox.ack('billing', $1, $2), pgbarge_outbox.event WHERE id = ANY ($2))",
                            {batch.front().Text(0), batch.front().Text(1)}));
    }
  };
  auto first = std::async(std::launch::async, consume);
  auto second = std::async(std::launch::async, consume);
  for (int i = 0; i < 30; ++i) PublishNumbers(1, 50, "n % 17");
  first.get();
  second.get();
  EXPECT_EQ(
      database.Sql(
          R"(SELECT count(*) FROM (SELECT id > lag(id, 1, 0::int8) OVER (PARTITION BY key ORDER BY place) AS rises
                                                  FROM got) steps WHERE rises)"),
      "1500");
}

TEST_F(SqlConsumerTest, ADispatcherTakesOverAndKeepsConsumersOut) {
  Publish("a", "k");
  Publish("b", "k");
  Read("1 us");
  Journal journal;
  const Dispatcher dispatcher(Options(), {Billing(journal.Handler())});
  journal.WaitFor(2);
  EXPECT_EQ(journal.Entries(), (Strings{"a", "b"}));
  EXPECT_THAT(
      std::string(database.Connect().Run("SELECT pgbarge_outbox.read('billing')").message()),
      Names("a dispatcher is serving"));
}

}  // namespace
}  // namespace pgbarge::test::sql_consumer_test
