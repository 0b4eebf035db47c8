// Handlers that fail, throw or hang, and transactional ones.
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "lib/base/wait.h"
#include "tests/harness/proxy.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::failure_test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

Strings Numbers(int first, int last) {
  Strings numbers;
  for (int i = first; i <= last; ++i) numbers.push_back(absl::StrCat(i));
  return numbers;
}

class FailureTest : public OutboxTest {
 protected:
  // Payload "bad" fails for as long as `is_broken`.
  Subscription Fussy(int max_attempts, bool blocks = false) {
    Subscription subscription = Billing(journal.Handler([this](const Event& event, auto& /*stop*/) {
      if (event.payload != "bad" || !is_broken) return absl::OkStatus();
      attempts.Add(absl::StrCat(event.attempt));
      return absl::InternalError(std::string("no\0 \xFF é", 8));
    }));
    subscription.max_attempts = max_attempts;
    subscription.block_key_when_dead = blocks;
    subscription.wait_out_outages = !blocks;  // No other event can succeed then.
    return subscription;
  }

  Journal journal;
  Journal attempts;
  std::atomic<bool> is_broken = true;
};

TEST_F(FailureTest, AFailingKeyHoldsUpOnlyItselfAndKeepsItsOrder) {
  Publish("bad", "a");
  PublishNumbers(1, 6000, "'a'");
  Publish("other", "b");
  for (int start = 0; start < 2; ++start) {
    const Dispatcher dispatcher(Options(), {Fussy(1'000'000)});
    attempts.WaitFor(attempts.size() + 3);
    journal.WaitFor(1);
  }
  EXPECT_THAT(journal.Entries(), ElementsAre("other"));
  EXPECT_EQ(Status().parked, 6001);

  // It must get out of the parked events while more keep coming.
  is_broken = false;
  const Dispatcher dispatcher(Options(), {Fussy(1'000'000)});
  int last = 6000;
  WaitUntil("nothing to be parked", [&] {
    PublishNumbers(last + 1, last + 10, "'a'");
    last += 10;
    return database.Sql("SELECT count(*) FROM pgbarge_outbox.parked") == "0";
  });
  WaitUntilFinished();
  Strings expected = Numbers(1, last);
  expected.insert(expected.begin(), {"other", "bad"});
  EXPECT_TRUE(journal.Entries() == expected);
}

TEST_F(FailureTest, TheDelayDoublesUpToItsLimit) {
  Publish("bad");
  Subscription subscription = Fussy(10);
  subscription.first_retry_delay = absl::Hours(1);
  subscription.longest_retry_delay = absl::Hours(6);
  const Dispatcher dispatcher(Options(), {subscription});
  int attempt = 0;
  for (const double hours : {1, 2, 4, 6, 6}) {
    const std::string row =
        absl::StrCat(" FROM pgbarge_outbox.parked WHERE attempts = ", ++attempt);
    database.WaitForRow("SELECT" + row);
    const double delay = std::stod(database.Sql("SELECT extract(epoch FROM due - now())" + row));
    EXPECT_NEAR(delay / 3600, hours * 0.74, hours * 0.26);
    database.Sql("UPDATE pgbarge_outbox.parked SET due = now()");
  }
}

TEST_F(FailureTest, ADeadEventKeepsItsErrorAndCanBeRedriven) {
  database.Sql(R"(SELECT pgbarge_outbox.publish('orders', 'bad', 'a', '{"h": "v"}'))");
  Publish("next", "a");
  Drain(Fussy(3));
  EXPECT_THAT(attempts.Entries(), ElementsAre("1", "2", "3"));
  EXPECT_THAT(journal.Entries(), ElementsAre("next"));
  const outbox::DeadLetter letter = Dead().at(0);
  EXPECT_EQ(letter.error, "no? \xEF\xBF\xBD é");
  EXPECT_EQ(absl::StrCat(letter.event.key, letter.event.headers.at("h"), letter.event.attempt),
            "av3");
  EXPECT_FALSE(letter.blocks_key);

  EXPECT_THAT(outbox::Redrive(database.Uri(), "billing", {1, 2}).status(),
              Refused(StatusCode::kNotFound, "no dead event 2"));
  database.Sql("TRUNCATE pgbarge_outbox.event");
  is_broken = false;
  EXPECT_EQ(Must(outbox::Redrive(database.Uri(), "billing", {1})), 1);
  Drain(Fussy(3));
  EXPECT_THAT(journal.Entries(), ElementsAre("next", "bad"));
  EXPECT_THAT(Dead(), IsEmpty());
}

TEST_F(FailureTest, ABlockedKeyWaitsForRedriveOrDiscard) {
  for (const char* key : {"a", "b"}) {
    Publish("bad", key);
    Publish(absl::StrCat(key, 1), key);
  }
  Drain(Fussy(2, /*blocks=*/true));
  Publish("a2", "a");
  Drain(Fussy(2, /*blocks=*/true));
  EXPECT_THAT(journal.Entries(), IsEmpty());
  EXPECT_TRUE(Dead().at(1).blocks_key);
  EXPECT_EQ(Status().parked, 3);

  is_broken = false;
  const Dispatcher dispatcher(Options(), {Fussy(2, /*blocks=*/true)});
  Must(outbox::Discard(database.Uri(), "billing", {3}));
  journal.WaitFor(1);
  EXPECT_EQ(Must(outbox::Redrive(database.Uri(), "billing", {})), 1);
  WaitUntilFinished();
  EXPECT_THAT(journal.Entries(), ElementsAre("b1", "bad", "a1", "a2"));
}

TEST_F(FailureTest, ABatchThatThrowsCostsOnlyItsBadEventAnAttempt) {
  PublishNumbers(1, 300, "n % 3");
  Subscription subscription = Billing([&](absl::Span<const Event> events, auto& /*stop*/) {
    for (const Event& event : events) {
      if (event.payload == "300") throw std::runtime_error("cannot");
    }
    for (const Event& event : events) journal.Add(event.payload);
    return absl::OkStatus();
  });
  subscription.max_attempts = 1;
  subscription.concurrency = 1;
  Drain(subscription);
  EXPECT_EQ(journal.Entries(), Numbers(1, 299));
  ASSERT_EQ(Dead().size(), 1);
  EXPECT_EQ(Dead()[0].error, "the handler threw: cannot");
}

// With more behind it than memory holds, and whether or not it has timed out.
TEST_F(FailureTest, AHandlerThatHangsHoldsUpOnlyItsKey) {
  for (const bool times_out : {false, true}) {
    Publish("hang", "a");
    PublishNumbers(1, 8000, "'a'");
    Publish("other", "b");
    Journal handled;
    std::stop_source release;
    Subscription subscription = Billing(handled.Handler([&](const Event& event, auto& /*stop*/) {
      if (event.payload == "hang") Sleep(absl::Minutes(2), release.get_token()).IgnoreError();
      return absl::OkStatus();
    }));
    subscription.concurrency = times_out ? 1 : 2;
    subscription.handler_timeout = times_out ? absl::Seconds(2) : absl::Hours(1);
    const Dispatcher dispatcher(Options(), {subscription});
    handled.WaitFor(1);
    release.request_stop();
    WaitUntilFinished();
    Strings expected = Numbers(1, 8000);
    expected.insert(expected.begin(), times_out ? 2 : 1, "hang");
    expected.insert(expected.begin(), "other");
    EXPECT_TRUE(handled.Entries() == expected);
  }
}

TEST_F(FailureTest, ASlowKeyWithALongBacklogLetsOthersBy) {
  PublishNumbers(1, 5000, "'a'");
  Publish("other", "b");
  const std::stop_source other_is_done;
  Drain(Billing(journal.Handler([&](const Event& event, auto& /*stop*/) {
    if (event.key == "b") other_is_done.request_stop();
    Sleep(absl::Milliseconds(100), other_is_done.get_token()).IgnoreError();
    return absl::OkStatus();
  })));
  Strings handled = journal.Entries();
  EXPECT_EQ(std::erase(handled, "other"), 1);
  EXPECT_TRUE(handled == Numbers(1, 5000));
}

class TransactionalTest : public OutboxTest {
 protected:
  TransactionalTest() {
    database.Sql(R"(CREATE TABLE effect (payload text);
                    CREATE TABLE late (n int UNIQUE DEFERRABLE INITIALLY DEFERRED))");
  }

  // Writes the payload, then runs the key as SQL. It claims success whatever happens.
  static Subscription Writer() {
    Subscription subscription =
        Billing([](const Event& event, PGconn* connection, const std::stop_token& /*stop*/) {
          for (const std::string& sql :
               {"INSERT INTO effect VALUES ('" + event.payload + "')", event.key}) {
            PQclear(PQexec(connection, sql.c_str()));
          }
          return absl::OkStatus();
        });
    subscription.max_attempts = 2;
    return subscription;
  }

  std::string Effects() {
    return database.Sql("SELECT string_agg(payload, ' ' ORDER BY payload) FROM effect");
  }
};

TEST_F(TransactionalTest, OnlyASoundTransactionCountsAndOnlyOnce) {
  Publish("good", "SELECT");
  Publish("committed", "COMMIT");
  Publish("error", "SELECT 1 / 0");
  Publish("undone", "ROLLBACK");
  Publish("deferred", "INSERT INTO late VALUES (1), (1)");
  Publish("cut", "SELECT pg_terminate_backend(pg_backend_pid())");
  Publish("slow", "SELECT pg_sleep(3600)");
  Subscription subscription = Writer();
  subscription.handler_timeout = absl::Seconds(2);
  subscription.wait_out_outages = false;
  Drain(subscription);
  EXPECT_EQ(Effects(), "committed good");
  Strings dead;
  for (const outbox::DeadLetter& letter : Dead()) dead.push_back(letter.event.payload);
  EXPECT_THAT(dead, UnorderedElementsAre("error", "undone", "deferred", "cut", "slow"));
  EXPECT_EQ(database.Sql("SELECT count(*) FROM pgbarge_outbox.receipt"), "0");
}

TEST_F(TransactionalTest, ACommitInDoubtTakesEffectOnce) {
  using When = Proxy::Trap::When;
  std::string expected;
  for (const auto& [when, fault] : {std::pair{When::kAfter, Proxy::Fault::kCut},
                                    {When::kBefore, Proxy::Fault::kCut},
                                    {When::kBefore, Proxy::Fault::kCutClient}}) {
    Proxy proxy(database);
    proxy.SetTrap({.text = "pgbarge_outbox.fence", .when = when, .fault = fault});
    Publish("x", "SELECT");
    EXPECT_OK(outbox::Dispatch({.database = proxy.Uri(), .lease = absl::Seconds(2), .drain = true},
                               {Writer()}, {}));
    EXPECT_TRUE(proxy.HasSprung());
    EXPECT_EQ(Effects(), expected += expected.empty() ? "x" : " x");
  }
  EXPECT_THAT(Dead(), IsEmpty());
}

TEST_F(TransactionalTest, WaitingForAConnectionCostsNoAttempt) {
  Publish("x", "SELECT");
  database.Sql("CREATE ROLE limited LOGIN PASSWORD 'p' CONNECTION LIMIT 1 IN ROLE postgres");
  Subscription subscription = Writer();
  subscription.handler_timeout = absl::Seconds(1);
  subscription.max_attempts = 1;
  subscription.concurrency = 1;
  const size_t start = database.cluster().Log().size();
  const Dispatcher dispatcher(
      {.database = database.Uri() + "?user=limited&password=p", .listen = false}, {subscription});
  WaitUntil("a pause of more than the timeout to be over", [&] {
    const Strings parts = absl::StrSplit(database.cluster().Log().substr(start), "too many conn");
    return parts.size() > 6;
  });
  database.Sql("ALTER ROLE limited CONNECTION LIMIT -1");
  WaitUntilFinished();
  EXPECT_EQ(Effects(), "x");
}

TEST_F(TransactionalTest, AWorkerThatWasTakenOverCannotCommit) {
  Publish("x", "SELECT");
  std::atomic<int> calls = 0;
  const Client admin(database.Uri());
  Subscription subscription = Writer();
  subscription.handler = [&](const Event& /*event*/, PGconn* connection, auto& /*stop*/) {
    const int call = ++calls;
    if (call == 1) admin.Sql("SELECT pgbarge_outbox.retire(id, true) FROM pgbarge_outbox.worker");
    PQclear(PQexec(connection, absl::StrCat("INSERT INTO effect VALUES (", call, ")").c_str()));
    return absl::OkStatus();
  };
  Drain(subscription);
  EXPECT_EQ(Effects(), "2");
}

}  // namespace
}  // namespace pgbarge::test::failure_test
