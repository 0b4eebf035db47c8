// Measures the counters in budgets.txt, and prints them.
#include <fstream>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "lib/base/wait.h"
#include "tests/harness/proxy.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::budget_test {
namespace {

void ExpectWithinBudget(const std::string& name, double measured) {
  std::ifstream file("tests/outbox/budgets.txt");
  for (std::string line; std::getline(file, line);) {
    if (!absl::StartsWith(line, name + " ")) continue;
    std::cout << line << ": measured " << measured << "\n";
    EXPECT_LE(measured, std::stod(line.substr(name.size()))) << name;
    return;
  }
  ADD_FAILURE() << "there is no budget " << name;
}

sandbox::Cluster& QuietCluster() {
  static const auto cluster =
      NewTargetCluster({{"full_page_writes", "off"}, {"autovacuum", "off"}});
  return *cluster;
}

outbox::Message Order(int number) {
  std::string payload = absl::StrFormat(R"({"order":%d,"note":")", number);
  payload.resize(238, 'x');
  return {
      .topic = "orders", .payload = payload + "\"}", .key = absl::StrCat("order-", number % 997)};
}

class BudgetTest : public ::testing::Test, public Outbox {
 protected:
  BudgetTest() : Outbox(QuietCluster()) {}

  double Wal() { return std::stod(database.Sql("SELECT pg_current_wal_insert_lsn() - '0/0'")); }
  // Only a transaction that writes takes an xid.
  double Commits() {
    return std::stod(database.Sql("SELECT pg_snapshot_xmax(pg_current_snapshot())"));
  }

  // With another topic's events in between.
  void PublishBacklog(int count) {
    std::vector<outbox::Message> messages;
    for (int i = 0; i < count; ++i) {
      messages.push_back(Order(i));
      if (i % 3 == 0) messages.push_back({"other", "x"});
    }
    Must(outbox::Publisher({.database = database.Uri(), .notify = false}).PublishBatch(messages));
  }

  Journal journal;
};

TEST_F(BudgetTest, PublishWal) {
  constexpr int kEvents = 5000;
  for (const int variant : {0, 1, 2, 3}) {
    const bool dedupes = variant >= 2;
    outbox::Publisher publisher({.database = database.Uri()});
    const double before = Wal();
    for (int i = 0; i < kEvents; ++i) {
      outbox::Message message = Order(i);
      if (variant % 2 == 1) message.key = absl::StrCat("new-", variant, i);
      if (dedupes) message.dedupe_key = absl::StrFormat("%036d", variant * kEvents + i);
      Must(publisher.Publish(message));
    }
    ExpectWithinBudget(dedupes ? "publish_wal_bytes_with_dedupe_key" : "publish_wal_bytes",
                       (Wal() - before) / kEvents);
  }
}

TEST_F(BudgetTest, PublishRoundTripsAndParses) {
  const Proxy proxy(database);
  outbox::Publisher publisher({.database = proxy.Uri(), .notify = false});
  const Client client(proxy.Uri());
  client.Sql("BEGIN");
  const std::vector<outbox::Message> batch(500, {"orders", "x"});
  const std::vector<std::pair<const char*, std::function<void()>>> calls = {
      {"round_trips_in_own_transaction", [&] { Must(publisher.Publish(Order(1))); }},
      {"round_trips_in_own_transaction", [&] { Must(publisher.PublishBatch(batch)); }},
      {"round_trips_added_to_callers_transaction",
       [&] { Must(publisher.Publish(client.get(), Order(2))); }},
      {"round_trips_added_to_callers_transaction",
       [&] { Must(publisher.PublishBatch(client.get(), batch)); }}};
  for (const auto& [budget, call] : calls) {
    const int trips = proxy.round_trips();
    call();  // Even the first, which also prepares.
    ExpectWithinBudget(budget, proxy.round_trips() - trips);
  }
  const int parses = proxy.parses();
  EXPECT_GT(parses, 0);
  for (const auto& [budget, call] : calls) call();
  ExpectWithinBudget("statements_parsed_after_warm_up", proxy.parses() - parses);
}

TEST_F(BudgetTest, PublishingIsNotPlannedEachTime) {
  outbox::Publisher publisher;
  const Client client(database.Uri());
  client.Sql("BEGIN");
  for (int i = 0; i < 20; ++i) {
    Must(publisher.Publish(client.get(), Order(i)));
    Must(publisher.PublishBatch(client.get(), {Order(i), Order(i)}));
  }
  client.Sql(R"(DO $$ BEGIN
      ASSERT (SELECT count(*) FROM pg_prepared_statements WHERE generic_plans > 10) = 2; END $$)");
}

TEST_F(BudgetTest, DispatchParses) {
  const Proxy proxy(database);
  const Dispatcher dispatcher({.database = proxy.Uri()}, {Billing(journal.Handler())});
  PublishBacklog(10);
  WaitUntilFinished();
  const int parses = proxy.parses();
  PublishBacklog(10000);
  WaitUntilFinished();
  ExpectWithinBudget("statements_parsed_after_warm_up", proxy.parses() - parses);
}

TEST_F(BudgetTest, DispatchOfABacklog) {
  constexpr int kEvents = 50000;
  PublishBacklog(kEvents);
  const double wal = Wal();
  const double commits = Commits();
  Drain(Billing(journal.Handler()));
  ASSERT_EQ(journal.size(), kEvents);
  ExpectWithinBudget("dispatch_wal_bytes", (Wal() - wal) / kEvents);
  ExpectWithinBudget("writing_commits_per_delivery", (Commits() - commits) / kEvents);
}

// Events trickle in, and what the dispatcher writes is counted per checkpoint. At 1,000 events a
// second one covers 100, however fast this machine is.
TEST_F(BudgetTest, DispatchOfATrickle) {
  const auto checkpoints = [this] {
    return std::stod(database.Sql("SELECT max(id) FROM pgbarge_outbox.progress"));
  };
  PublishBacklog(3000);
  Subscription subscription = Billing(journal.Handler(
      [](const Event& /*event*/, auto& stop) { return Sleep(absl::Milliseconds(8), stop); }));
  const Dispatcher dispatcher(Options(), {subscription});
  journal.WaitFor(300);
  const double wal = Wal();
  const double commits = Commits();
  const double first = checkpoints();
  journal.WaitFor(2900);
  const double events = 100 * (checkpoints() - first);
  ExpectWithinBudget("dispatch_wal_bytes", (Wal() - wal) / events);
  ExpectWithinBudget("writing_commits_per_delivery", (Commits() - commits) / events);
}

// The plans are made while the log is empty, and again once it is full.
TEST_F(BudgetTest, GenericPlans) {
  database.SetDefault("session_preload_libraries = auto_explain");
  database.SetDefault("auto_explain.log_min_duration = 0");
  const size_t start = QuietCluster().Log().size();
  const Dispatcher dispatcher(Options(), {Billing(journal.Handler())});
  database.WaitForRow("SELECT FROM pgbarge_outbox.progress WHERE id > 1");
  for (const char* statement : {"SELECT", "ANALYZE"}) {
    database.Sql(statement);
    const size_t handled = journal.size();
    PublishBacklog(50000);
    journal.WaitFor(handled + 50000);
  }

  int plans = 0;
  int scans = 0;
  double cost = 0;
  const std::string log = QuietCluster().Log().substr(start);
  for (const absl::string_view plan : absl::StrSplit(log, " plan:")) {
    if (!absl::StrContains(plan, " on event_")) continue;
    ++plans;
    scans += static_cast<int>(absl::StrContains(plan, "Seq Scan on event_") ||
                              absl::StrContains(plan, "Bitmap Heap Scan on event_"));
    cost = std::max(cost, std::stod(std::string(plan.substr(plan.find("..") + 2, 20))));
  }
  EXPECT_GT(plans, 100);
  ExpectWithinBudget("sequential_scans_of_the_log", scans);
  ExpectWithinBudget("plan_cost", cost);
}

// Whatever the planner has last heard of it, one key's parked events are no burden on any lookup.
TEST_F(BudgetTest, ParkedEventsAreFoundByIndex) {
  constexpr int kEvents = 10000;
  database.SetDefault("session_preload_libraries = auto_explain");
  for (const char* setting : {"log_min_duration = 0", "log_analyze = on", "log_timing = off",
                              "log_nested_statements = on"}) {
    database.SetDefault(absl::StrCat("auto_explain.", setting));
  }
  const size_t start = QuietCluster().Log().size();
  std::atomic<bool> is_broken = true;
  Subscription subscription = Billing(journal.Handler([&](const Event& event, auto& /*stop*/) {
    return is_broken && event.key.size() > 20 ? absl::AbortedError("no") : absl::OkStatus();
  }));
  subscription.max_attempts = 1;
  subscription.block_key_when_dead = true;
  const Dispatcher dispatcher(Options(), {subscription});
  size_t expected = 0;
  for (const bool analyzes_when_full : {false, true}) {
    database.Sql("VACUUM ANALYZE");
    is_broken = true;
    PublishNumbers(1, kEvents, "repeat('k', 50)");
    WaitUntil("all to be parked", [this] { return Status().parked == kEvents - 1; });
    if (analyzes_when_full) database.Sql("ANALYZE");
    PublishNumbers(1, 1000, "n");
    journal.WaitFor(expected += 1000);
    is_broken = false;
    database.Sql("SELECT pgbarge_outbox.release_dead('billing', NULL, true)");
    journal.WaitFor(expected += kEvents);
    WaitUntilFinished();
  }
  // The status is no lookup.
  const std::string log = QuietCluster().Log().substr(start);
  for (const absl::string_view plan : absl::StrSplit(log, " plan:")) {
    if (absl::StrContains(plan, "pending.count")) continue;
    EXPECT_THAT(std::string(plan), ::testing::Not(::testing::ContainsRegex("by Filter: [0-9]{4}")));
  }
}

}  // namespace
}  // namespace pgbarge::test::budget_test
