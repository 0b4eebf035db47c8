#include <deque>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "lib/base/status.h"
#include "lib/base/wait.h"
#include "tests/harness/proxy.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::dispatch_test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

constexpr const char* kHasNoHoles = R"(
    SELECT FROM pgbarge_outbox.progress HAVING bool_and(unfinished = range_merge(unfinished)::int8multirange))";

// Payloads 1 to `count` each came once, in order within each remainder by `keys`.
void ExpectEachOnceInOrder(const Strings& payloads, size_t count, int keys) {
  ASSERT_EQ(payloads.size(), count);
  std::map<int, int> last;
  for (const std::string& payload : payloads) {
    const int number = std::stoi(payload);
    ASSERT_GT(number, std::exchange(last[number % keys], number));
  }
}

using DispatchTest = OutboxTest;

TEST_F(DispatchTest, EachSubscriptionGetsItsTopicInKeyOrder) {
  PublishNumbers(1, 5000, "n % 7");
  database.Sql("SELECT pgbarge_outbox.publish('other', 'x')");
  Journal plain;
  Journal batched;
  Journal other;
  std::atomic<size_t> largest = 0;
  const auto batch_handler = [&](absl::Span<const Event> events, const std::stop_token& /*stop*/) {
    largest = std::max(largest.load(), events.size());
    for (const Event& event : events) batched.Add(event.payload);
    return absl::OkStatus();
  };
  const std::vector<Subscription> all = {
      Billing(plain.Handler()),
      {.name = "shipping", .topic = "orders", .handler = batch_handler, .batch_size = 50},
      {.name = "audit", .topic = "other", .handler = other.Handler()}};
  for (const bool is_first : {true, false}) {
    if (!is_first) PublishNumbers(5001, 6000, "n % 7");
    EXPECT_OK(outbox::Dispatch({.database = database.Uri(), .drain = true}, all, {}));
  }
  ExpectEachOnceInOrder(plain.Entries(), 6000, 7);
  ExpectEachOnceInOrder(batched.Entries(), 6000, 7);
  EXPECT_THAT(other.Entries(), ElementsAre("x"));
  EXPECT_EQ(largest, 50);
}

TEST_F(DispatchTest, RunsAsManyAtOnceAsAllowedAndOnePerKey) {
  PublishNumbers(1, 300, "n % 5");
  std::array<std::atomic<int>, 5> per_key = {};
  std::atomic<int> running = 0;
  std::atomic<bool> was_full = false;
  Subscription subscription = Billing([&](const Event& event, const std::stop_token& /*stop*/) {
    EXPECT_EQ(++per_key[std::stoi(event.key)], 1);
    const int now = ++running;
    EXPECT_LE(now, 3);
    if (now == 3) was_full = true;
    WaitUntil("three at once", [&] { return was_full.load(); });
    --running;
    --per_key[std::stoi(event.key)];
    return absl::OkStatus();
  });
  subscription.concurrency = 3;
  Drain(subscription);
  EXPECT_TRUE(was_full);
}

TEST_F(DispatchTest, ALateCommitNeitherBlocksNorIsLostAcrossARestart) {
  const Client slow(database.Uri());
  slow.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'late')");
  Journal journal;
  {
    const Dispatcher dispatcher(Options(), {Billing(journal.Handler())});
    Publish("early");
    journal.WaitFor(1);
    // Long enough for it to have asked which transactions publish.
    const std::string since = database.Sql("SELECT now() + '3 s'");
    database.WaitForRow(absl::StrCat(
        "SELECT FROM pgbarge_outbox.worker WHERE expires - '10 s'::interval > '", since, "'"));
  }
  const Dispatcher dispatcher(Options(), {Billing(journal.Handler())});
  database.WaitForRow("SELECT FROM pgbarge_outbox.progress WHERE worker IS NOT NULL");
  slow.Sql("COMMIT");
  journal.WaitFor(2);
  database.WaitForRow(kHasNoHoles);
  EXPECT_THAT(journal.Entries(), ElementsAre("early", "late"));
}

TEST_F(DispatchTest, APreparedTransactionKeepsItsHoleOpen) {
  const auto cluster = NewTargetCluster({{"max_prepared_transactions", "1"}});
  Outbox outbox(*cluster);
  outbox.database.Sql(R"(BEGIN; SELECT pgbarge_outbox.publish('orders', 'late', 'k');
                         PREPARE TRANSACTION 'p')");
  outbox.Publish("early");
  outbox.database.Restart(StopMode::kCrash);
  Journal journal;
  const Dispatcher dispatcher(outbox.Options(), {Billing(journal.Handler())});
  outbox.database.WaitForRow(R"(SELECT FROM pgbarge_outbox.worker
                                WHERE expires > pg_postmaster_start_time() + '14 s')");
  outbox.database.Sql("COMMIT PREPARED 'p'");
  journal.WaitFor(2);
  EXPECT_THAT(journal.Entries(), ElementsAre("early", "late"));
}

TEST_F(DispatchTest, HolesCloseBesideALongTransactionThatPublishesNothing) {
  const Client old(database.Uri());
  old.Sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()");
  Journal journal;
  const Dispatcher dispatcher(Options(), {Billing(journal.Handler())});
  for (int i = 0; i < 50; ++i) {
    database.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'undone'); ROLLBACK");
    Publish("kept");
  }
  WaitUntilFinished();
  database.WaitForRow(kHasNoHoles);
  EXPECT_EQ(journal.Entries(), Strings(50, "kept"));
}

TEST_F(DispatchTest, ANotificationWakesItWithoutPolling) {
  outbox::DispatcherOptions options = Options();
  options.poll_interval = absl::InfiniteDuration();
  Journal journal;
  const Dispatcher dispatcher(
      options, {Billing(journal.Handler()), {"shipping", "orders", journal.Handler()}});
  constexpr const char* kListeners =
      " FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()";
  outbox::Publisher publisher({.database = database.Uri()});
  for (size_t round = 1; round <= 2; ++round) {
    database.WaitForRow(absl::StrCat("SELECT", kListeners));
    Must(publisher.Publish({"orders", "x"}));
    journal.WaitFor(2 * round);
    EXPECT_EQ(database.Sql(absl::StrCat("SELECT pg_terminate_backend(pid, 9999)", kListeners)),
              "t");
  }
}

TEST_F(DispatchTest, ProcessesShareTheLanesAndHandThemOverWithoutRepeats) {
  Journal journal;
  std::array<std::atomic<int>, 3> counts = {};
  outbox::DispatcherOptions options = Options();
  options.lease = absl::Seconds(4);
  std::deque<Dispatcher> dispatchers;
  std::atomic<int> published = 0;
  std::jthread writer([&](const std::stop_token& stop) {
    outbox::Publisher publisher({.database = database.Uri()});
    while (Sleep(absl::Microseconds(200), stop).ok()) {
      const int number = ++published;
      Must(publisher.Publish({"orders", absl::StrCat(number), absl::StrCat(number % 200)}));
    }
  });
  const auto wait_for_shares = [&](const std::string& shares) {
    database.WaitForRow(absl::StrCat(R"(
        SELECT FROM (SELECT bit_count(sum(lanes)::int8::bit(64)) AS n FROM pgbarge_outbox.progress
                     WHERE worker IS NOT NULL GROUP BY worker) shares
        HAVING string_agg(n::text, ' ' ORDER BY n) = ')",
                                     shares, "'"));
  };
  for (std::atomic<int>& count : counts) {
    dispatchers.emplace_back(options, std::vector{Billing(journal.Handler([&](auto&, auto&) {
                               ++count;
                               return absl::OkStatus();
                             }))});
    WaitUntil("it to take part", [&] { return count > 100; });
  }
  wait_for_shares("10 11 11");
  dispatchers.pop_front();
  wait_for_shares("16 16");
  writer = {};
  WaitUntilFinished();
  ExpectEachOnceInOrder(journal.Entries(), published, 200);
}

TEST_F(DispatchTest, AStopLetsHandlersFinishThenInterruptsThemAtNoCost) {
  Publish("brief", "a");
  Publish("endless", "b");
  Publish("unstarted", "a");
  Journal journal;
  std::atomic<int> started = 0;
  const std::stop_source stop;
  Subscription subscription =
      Billing(journal.Handler([&](const Event& event, const std::stop_token& give_up) {
        if (++started == 2) stop.request_stop();
        const bool is_brief = event.payload == "brief";
        const absl::Status slept = Sleep(absl::Hours(1), is_brief ? stop.get_token() : give_up);
        return is_brief ? CheckStop(give_up) : slept;
      }));
  subscription.max_attempts = 1;
  EXPECT_OK(outbox::Dispatch({.database = database.Uri(), .shutdown_timeout = absl::Seconds(2)},
                             {subscription}, stop.get_token()));
  EXPECT_THAT(journal.Entries(), ElementsAre("brief"));
  EXPECT_EQ(Status().workers, 0);
  Drain(Billing(journal.Handler()));
  EXPECT_THAT(journal.Entries(), UnorderedElementsAre("brief", "endless", "unstarted"));
}

TEST_F(DispatchTest, AStopDoesNotWaitForAHandlerThatIgnoresIt) {
  Publish("x");
  const auto phase = std::make_shared<std::atomic<int>>(0);
  Dispatcher dispatcher({.database = database.Uri(), .shutdown_timeout = absl::ZeroDuration()},
                        {Billing([phase](const Event& /*event*/, const std::stop_token& /*stop*/) {
                          *phase = 1;
                          phase->wait(1);
                          return absl::OkStatus();
                        })});
  WaitUntil("the handler", [&] { return *phase == 1; });
  EXPECT_THAT(dispatcher.Stop(), Refused(StatusCode::kDeadlineExceeded, "1 handler"));
  *phase = 2;
  phase->notify_all();
  WaitUntil("its thread to end", [&] { return phase.use_count() == 1; });
  EXPECT_EQ(Status().pending, 1);
}

TEST_F(DispatchTest, OutlastsACrashOfTheServerThatLosesCommits) {
  const auto cluster =
      NewTargetCluster({{"synchronous_commit", "off"}, {"wal_writer_delay", "10s"}});
  Outbox outbox(*cluster);
  outbox.database.Sql("CHECKPOINT");
  Journal journal;
  const Dispatcher dispatcher(outbox.Options(), {Billing(journal.Handler())});
  outbox.database.WaitForRow("SELECT FROM pgbarge_outbox.progress WHERE worker IS NOT NULL");
  outbox.database.Sql("CHECKPOINT");
  outbox.PublishNumbers(1, 5);
  journal.WaitFor(5);
  outbox.database.Restart(StopMode::kCrash);
  outbox.Publish("after");  // Under an id that may have been used before.
  WaitUntil("the event", [&] { return journal.Entries().back() == "after"; });
}

TEST_F(DispatchTest, StartsAfreshOnAConnectionThatHasGoneSilent) {
  Proxy proxy(database);
  Journal journal;
  const Dispatcher dispatcher({.database = proxy.Uri()}, {Billing(journal.Handler())});
  Publish("before");
  WaitUntilFinished();
  proxy.Inject(Proxy::Fault::kBlackHole);
  Publish("after");
  journal.WaitFor(2);
  EXPECT_THAT(journal.Entries(), ElementsAre("before", "after"));
}

TEST_F(DispatchTest, WaitsForAReadOnlyServerToTakeWritesAgain) {
  Journal journal;
  const Dispatcher dispatcher(Options(), {Billing(journal.Handler())});
  WaitUntilFinished();
  database.SetDefault("default_transaction_read_only = on");
  database.Sql(R"(SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                  WHERE datname = current_database() AND pid <> pg_backend_pid())");
  WaitUntil("a refusal",
            [this] { return absl::StrContains(database.cluster().Log(), "in a read-only"); });
  database.SetDefault("default_transaction_read_only = off");
  Publish("x");
  journal.WaitFor(1);
}

TEST_F(DispatchTest, RefusesWrongOptions) {
  Journal journal;
  const Subscription good = Billing(journal.Handler());
  const auto dispatch = [&](const std::vector<Subscription>& subscriptions) {
    return outbox::Dispatch({.database = database.Uri(), .drain = true}, subscriptions, {});
  };
  EXPECT_OK(dispatch({good}));
  EXPECT_THAT(dispatch({}), Refused(StatusCode::kInvalidArgument, "no subscription"));
  EXPECT_THAT(dispatch({good, good}), Refused(StatusCode::kInvalidArgument, "billing", "twice"));
  EXPECT_THAT(dispatch({{"s", "", good.handler}}),
              Refused(StatusCode::kInvalidArgument, "topic is empty"));
  EXPECT_THAT(dispatch({{"s", "t"}}), Refused(StatusCode::kInvalidArgument, "no handler"));
  EXPECT_THAT(dispatch({{"s", "t", good.handler, 0}}),
              Refused(StatusCode::kInvalidArgument, "concurrency"));
  EXPECT_THAT(dispatch({{"billing", "Orders", good.handler}}),
              Refused(StatusCode::kFailedPrecondition, "\"orders\"", "letter case"));
}

}  // namespace
}  // namespace pgbarge::test::dispatch_test
