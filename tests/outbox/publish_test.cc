#include <future>

#include "absl/strings/str_cat.h"
#include "tests/harness/proxy.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::publish_test {
namespace {

using absl::StatusCode;
using outbox::kDuplicate;
using outbox::Message;
using outbox::Publisher;
using ::testing::ElementsAre;

constexpr const char* kWaitsForLock = "SELECT FROM pg_locks WHERE NOT granted";

class PublishTest : public OutboxTest {
 protected:
  std::string Log() {
    return database.Sql("SELECT string_agg(payload, ' ' ORDER BY id) FROM pgbarge_outbox.event");
  }
  absl::Status SqlError(const std::string& arguments) const {
    return database.Connect().Run("SELECT pgbarge_outbox.publish(" + arguments + ")");
  }

  Publisher publisher{{.database = database.Uri()}};
  Client client{database.Uri()};
};

TEST_F(PublishTest, SharesTheCallersTransaction) {
  EXPECT_THAT(publisher.Publish(client.get(), {"orders", "x"}).status(),
              Refused(StatusCode::kFailedPrecondition, "no transaction is open", "BEGIN"));
  client.Sql("BEGIN");
  Must(publisher.Publish(client.get(), {"orders", "undone"}));
  client.Sql("ROLLBACK; BEGIN");
  Must(publisher.PublishBatch(client.get(), {{"orders", "one", "k"}, {"other", "two"}}));
  client.Sql("SAVEPOINT s");
  Must(publisher.Publish(client.get(), {"orders", "undone", "j"}));
  client.Sql("ROLLBACK TO s");
  EXPECT_EQ(Log(), "");
  client.Sql("COMMIT");
  EXPECT_EQ(Log(), "one two");

  PQreset(client.get());
  client.Sql("BEGIN");
  Must(publisher.Publish(client.get(), {"orders", "three"}));
  client.Sql("COMMIT");
  EXPECT_EQ(Log(), "one two three");
}

TEST_F(PublishTest, KeepsAnyTextAsItIs) {
  const std::string odd = "NULL \"q\" 'x' \\ {a,b} $1 \r\n\t é 🚢 ";
  const std::vector<Message> messages = {
      {"it's {a} \"topic\"", odd, odd, {{odd, odd}, {"", "NULL"}}, odd},
      {"it's {a} \"topic\"", ""},
      {"it's {a} \"topic\"", std::string(outbox::kMaxPayload, '\\'), "NULL"}};
  std::vector<int64_t> ids = Must(publisher.PublishBatch(messages));
  for (Message message : messages) {
    message.dedupe_key.clear();
    ids.push_back(Must(publisher.Publish(message)));
  }
  std::vector<Event> events;
  Drain({.name = "\"s\" 'é'",
         .topic = messages[0].topic,
         .handler =
             [&](const Event& event, const std::stop_token& /*stop*/) {
               events.push_back(event);
               return absl::OkStatus();
             },
         .concurrency = 1});
  ASSERT_EQ(events.size(), 6);
  for (size_t i = 0; i < events.size(); ++i) {
    const Message& sent = messages[i % 3];
    EXPECT_EQ(events[i].id, ids[i]);
    EXPECT_TRUE(std::tie(events[i].topic, events[i].key, events[i].headers, events[i].payload) ==
                std::tie(sent.topic, sent.key, sent.headers, sent.payload))
        << i;
    EXPECT_LT(absl::AbsDuration(events[i].published - absl::Now()), absl::Hours(1));
  }
}

TEST_F(PublishTest, RefusesBadMessagesAndWritesNoneOfTheirBatch) {
  const std::vector<std::pair<Message, const char*>> cases = {
      {{"", "x"}, "topic is empty"},
      {{" \t", "x"}, "topic is empty"},
      {{"orders\r", "x"}, "white space"},
      {{std::string(256, 't'), "x"}, "255 bytes"},
      {{"orders", std::string(outbox::kMaxPayload + 1, 'x')}, "larger than 8 MB"},
      {{"orders", std::string("a\0b", 3)}, "NUL byte in the payload"},
      {{"orders", "\xFF"}, "UTF8"},
      {{"orders", "x", std::string(1025, 'k')}, "1024 bytes"},
      {{"orders", "x", "", {{"h", std::string(70000, 'v')}}}, "64 kB"},
      {{"orders", "x", "", {}, "d", absl::ZeroDuration()}, "dedupe_for"}};
  for (const auto& [message, text] : cases) {
    EXPECT_THAT(publisher.Publish(message).status(), Refused(StatusCode::kInvalidArgument, text));
    EXPECT_THAT(publisher.PublishBatch({{"orders", "good"}, message}).status(),
                Refused(StatusCode::kInvalidArgument, text));
  }
  for (const auto& [arguments, text] : std::vector<std::pair<std::string, std::string>>{
           {"'', 'x'", "topic is empty"},
           {"NULL, 'x'", "topic is empty"},
           {"'orders ', 'x'", "white space"},
           {"'orders', NULL", "payload is NULL"},
           {"'orders', repeat('x', 8388609)", "larger than 8 MB"},
           {"'orders', 'x', headers => '[1]'", "object of strings"},
           {R"('orders', 'x', headers => '{"a": ["b"]}')", "object of strings"}}) {
    EXPECT_THAT(std::string(SqlError(arguments).message()), Names(text, "HINT"));
  }
  EXPECT_EQ(Log(), "");
}

TEST_F(PublishTest, LeavesOutDuplicatesWhileTheirKeyLasts) {
  const auto once = [](const char* topic, const char* payload) {
    return Message{.topic = topic, .payload = payload, .dedupe_key = "d"};
  };
  client.Sql("BEGIN");
  Must(publisher.Publish(client.get(), once("orders", "undone")));
  client.Sql("ROLLBACK");
  EXPECT_THAT(Must(publisher.PublishBatch(
                  {once("orders", "a"), once("orders", "b"), once("other", "c"), {"orders", "d"}})),
              ElementsAre(2, kDuplicate, 3, 4));
  EXPECT_EQ(Must(publisher.Publish(once("orders", "e"))), kDuplicate);
  database.Sql("UPDATE pgbarge_outbox.dedupe SET expires = now()");
  Must(publisher.Publish(once("orders", "f")));
  EXPECT_EQ(Log(), "a c d f");

  Journal journal;
  Drain(Billing(journal.Handler()));
  EXPECT_EQ(database.Sql("SELECT count(*) FROM pgbarge_outbox.dedupe"), "1");
}

TEST_F(PublishTest, AKeyWaitsForItsOpenTransactionAndOthersDoNot) {
  for (const int other_keys : {0, 500}) {
    database.Sql("TRUNCATE pgbarge_outbox.event");
    client.Sql(absl::StrCat("BEGIN; SELECT pgbarge_outbox.publish('bulk', 'x', n::text) ",
                            "FROM generate_series(1, ", other_keys, ") n"));
    Must(publisher.Publish(client.get(), {"orders", "first", "k"}));
    auto second = std::async([&] { return publisher.Publish({"orders", "second", "k"}); });
    database.WaitForRow(kWaitsForLock);
    Must(publisher.Publish({"orders", "free", "j"}));
    Must(publisher.Publish(client.get(), {"orders", "last", "k"}));
    client.Sql("COMMIT");
    Must(second.get());
    EXPECT_THAT(Log(), ::testing::EndsWith("first free last second"));
  }
}

TEST_F(PublishTest, WaitingForAKeyDoesNotKeepItsHolderFromLockingMore) {
  client.Sql("BEGIN; SELECT pgbarge_outbox.publish('t', 'x', 'k')");
  auto waiting = std::async([&] { return publisher.Publish({"t", "x", "k"}); });
  database.WaitForRow(kWaitsForLock);
  client.Sql(
      "SELECT pgbarge_outbox.publish('t', 'x', n::text) FROM generate_series(1, 999) n; COMMIT");
  EXPECT_EQ(Must(waiting.get()), 1001);
}

TEST_F(PublishTest, AnyNumberOfKeysTakesFewLocks) {
  std::vector<Message> messages;
  messages.reserve(20000);
  for (int i = 0; i < 20000; ++i) messages.push_back({"orders", "x", absl::StrCat(i)});
  for (const bool is_batch : {true, false}) {
    client.Sql("BEGIN");
    if (is_batch) Must(publisher.PublishBatch(client.get(), messages));
    client.Sql("SELECT pgbarge_outbox.publish('t', 'x', n::text) FROM generate_series(1, 20000) n");
    EXPECT_LE(std::stoi(database.Sql(R"(SELECT count(DISTINCT (classid, objid)) FROM pg_locks
                                        WHERE locktype = 'advisory')")),
              100);
    client.Sql("COMMIT");
  }
}

TEST_F(PublishTest, LargeTransactionsWaitOnlyForTheirOwnKeysAtAnyIsolationLevel) {
  const Client other(database.Uri());
  const auto load = [](const std::string& prefix) {
    return "SELECT pgbarge_outbox.publish('t', '', '" + prefix +
           "' || n) FROM generate_series(1, 3000) n;";
  };
  for (const std::string level : {"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"}) {
    client.Sql("BEGIN ISOLATION LEVEL " + level + ";" + load("a"));
    other.Sql("BEGIN ISOLATION LEVEL " + level + ";" + load("b"));
    client.Sql(load("c") + load("a"));
    Must(publisher.Publish({"t", "x", "free"}));
    // The first is held by an advisory lock, and the second by a row.
    auto waiting = std::async(std::launch::async, [&] {
      other.Sql(level == "SERIALIZABLE" ? "SELECT pgbarge_outbox.publish('t', '', 'a1')"
                                        : "SELECT pgbarge_outbox.publish('t', '', 'c9')");
    });
    database.WaitForRow(kWaitsForLock);
    client.Sql("COMMIT");
    waiting.get();
    other.Sql("COMMIT");
    EXPECT_EQ(database.Sql("SELECT count(*) FROM pgbarge_outbox.key_lock"), "0");
  }
}

TEST_F(PublishTest, APayloadCanBeJson) {
  database.Sql(R"(SELECT pgbarge_outbox.publish('t', jsonb_build_object('a', 1)),
                         pgbarge_outbox.publish('t', to_json(2), key => 'k'), pgbarge_outbox.publish('t', '{ }'))");
  EXPECT_EQ(Log(), R"({"a": 1} 2 { })");
}

TEST_F(PublishTest, BatchesNeverDeadlockAndSeparateCallsAreRetryable) {
  const auto repeat = [&](const char* first, const char* second) {
    return std::async([=, this] {
      for (int i = 0; i < 200; ++i) {
        Must(publisher.PublishBatch({{"t", "x", first}, {"t", "x", second}}));
      }
    });
  };
  auto forward = repeat("a", "b");
  repeat("b", "a").get();
  forward.get();

  const Client other(database.Uri());
  client.Sql("BEGIN; SELECT pgbarge_outbox.publish('t', 'x', 'a')");
  other.Sql("BEGIN; SELECT pgbarge_outbox.publish('t', 'x', 'b')");
  auto crossing = std::async([&] { return publisher.Publish(other.get(), {"t", "x", "a"}); });
  absl::Status status = publisher.Publish(client.get(), {"t", "x", "b"}).status();
  status.Update(crossing.get().status());
  EXPECT_THAT(status, Refused(StatusCode::kUnavailable, "deadlock"));
}

TEST_F(PublishTest, ReconnectsAndReportsACommitInDoubt) {
  Proxy proxy(database);
  Publisher remote({.database = proxy.Uri(), .notify = false});
  Must(remote.Publish({"orders", "one"}));
  const Message message = {.topic = "orders", .payload = "two", .dedupe_key = "d"};
  proxy.SetTrap({.text = "two", .when = Proxy::Trap::When::kAfter, .fault = Proxy::Fault::kCut});
  EXPECT_EQ(remote.Publish(message).status().code(), StatusCode::kUnavailable);
  EXPECT_EQ(Must(remote.Publish(message)), kDuplicate);
  EXPECT_EQ(Log(), "one two");
}

TEST_F(PublishTest, NotificationsAreCoalescedAndTheLastIsNotLost) {
  client.Sql("LISTEN pgbarge_outbox");
  const auto count_notifications = [&] {
    client.Sql("SELECT");
    int count = 0;
    while (PGnotify* one = PQnotifies(client.get())) {
      PQfreemem(one);
      ++count;
    }
    return count;
  };
  {
    Publisher busy({.database = database.Uri()});
    for (int i = 0; i < 100000; ++i) busy.Committed();
  }
  const int count = count_notifications();
  EXPECT_GE(count, 1);
  EXPECT_LE(count, 1000);

  // All but the first come within the quiet time after another.
  for (int i = 0; i < 20; ++i) {
    publisher.Committed();
    WaitUntil("a notification", [&] { return count_notifications() > 0; });
  }
}

}  // namespace
}  // namespace pgbarge::test::publish_test
