// Retention.
#include "absl/strings/str_cat.h"
#include "tests/outbox/fixture.h"

namespace pgbarge::test::ring_test {
namespace {

constexpr int kEventsPerTurn = 2000;

class RingTest : public OutboxTest {
 protected:
  std::string Slot() { return database.Sql("SELECT slot FROM pgbarge_outbox.ring"); }
  std::string Retained() { return database.Sql("SELECT count(*) FROM pgbarge_outbox.event"); }
  int64_t LogBytes() const { return Must(outbox::ReadStatus(database.Uri())).log_bytes; }

  void PublishMore() {
    PublishNumbers(published_ + 1, published_ + kEventsPerTurn, "n % 10");
    published_ += kEventsPerTurn;
  }

  // Stands in for the passing of a third of the default retention time.
  void Age() {
    database.Sql(R"(BEGIN; UPDATE pgbarge_outbox.event SET at = at - '8 hours'::interval;
                    UPDATE pgbarge_outbox.ring SET turned = turned - '8 hours'::interval; COMMIT)");
  }

  // As a dispatcher does every second.
  bool Turns() {
    const std::string before = Slot();
    database.Sql("SELECT pgbarge_outbox.turn_ring()");
    return Slot() != before;
  }

  int published_ = 0;
  Journal journal_;
};

TEST_F(RingTest, TheTablesStopGrowingAndALaggingSubscriptionLosesNothing) {
  Must(outbox::Install({.database = database.Uri(), .retention = absl::Milliseconds(300)}));
  outbox::DispatcherOptions options = Options();
  options.lease = absl::Seconds(2);
  const Dispatcher dispatcher(options, {Billing(journal_.Handler())});
  const auto fill_a_slot = [this] {
    PublishMore();
    const std::string slot = Slot();
    WaitUntil("the ring to turn", [&] { return Slot() != slot; });
  };
  database.WaitForRow("TABLE pgbarge_outbox.subscription");
  const int64_t empty = LogBytes();
  PublishMore();
  const int64_t bound = empty + 5 * (LogBytes() - empty);
  for (int slot = 0; slot < 3 * 4; ++slot) {
    fill_a_slot();
    EXPECT_LE(LogBytes(), bound);
  }
  database.WaitForRow("SELECT WHERE NOT EXISTS (TABLE pgbarge_outbox.event)");

  Journal lagging;
  const Subscription shipping = {"shipping", "orders", lagging.Handler()};
  Drain(shipping);
  for (int slot = 0; slot < 8; ++slot) {
    PublishMore();
    WaitUntil("it to be named", [this] { return Status("shipping").holds_log; });
  }
  WaitUntilFinished();
  database.WaitForRow("SELECT FROM pgbarge_outbox.ring WHERE turned < now() - '2 s'::interval");
  EXPECT_GT(LogBytes(), bound);
  Drain(shipping);
  EXPECT_EQ(lagging.size(), 8 * kEventsPerTurn);
  EXPECT_EQ(journal_.size(), published_);
  WaitUntil("the log to shrink", [&] { return LogBytes() <= empty; });
  EXPECT_EQ(database.Sql(R"(SELECT sum(n_tup_del + n_tup_upd) FROM pg_stat_user_tables
                            WHERE relname LIKE 'event%')"),
            "0");
  EXPECT_EQ(database.Sql("SELECT count(*) FROM pgbarge_outbox.progress"), "2");
}

TEST_F(RingTest, KeepsEventsForTheRetentionTime) {
  PublishMore();
  EXPECT_FALSE(Turns());
  for (int slot = 1; slot < 4; ++slot) {
    database.Sql("UPDATE pgbarge_outbox.ring SET turned = '-infinity'");
    EXPECT_TRUE(Turns());
  }
  for (int third = 0; third < 3; ++third) {
    EXPECT_FALSE(Turns());
    Age();
  }
  EXPECT_TRUE(Turns());
  EXPECT_EQ(Retained(), "0");
}

TEST_F(RingTest, SparesASlotThatIsStillWrittenOrNeeded) {
  Drain(Billing(journal_.Handler()));
  const Client late(database.Uri());
  late.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'late')");
  for (int slot = 1; slot < 4; ++slot) {
    Age();
    EXPECT_TRUE(Turns());
  }
  Age();
  EXPECT_FALSE(Turns());
  late.Sql("COMMIT");
  for (int third = 0; third < 4; ++third) Age();
  EXPECT_FALSE(Turns());
  EXPECT_TRUE(Status().holds_log);
  Must(outbox::Unsubscribe(database.Uri(), "billing"));
  EXPECT_TRUE(Turns());
  EXPECT_EQ(Retained(), "0");
}

TEST_F(RingTest, ADispatcherRemovesExpiredDedupeKeys) {
  database.Sql(R"(
      SELECT pgbarge_outbox.publish('other', '', dedupe_key => n::text,
                                    dedupe_for => CASE WHEN n % 100 = 0 THEN '1 h' ELSE '1 ms' END::interval)
      FROM generate_series(1, 60000) n)");
  const Dispatcher dispatcher(Options(), {Billing(journal_.Handler())});
  database.WaitForRow("SELECT FROM pgbarge_outbox.dedupe HAVING count(*) = 600");
}

}  // namespace
}  // namespace pgbarge::test::ring_test
