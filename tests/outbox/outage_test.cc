// A dispatcher while every attempt fails.
#include "tests/outbox/fixture.h"

namespace pgbarge::test::outage_test {
namespace {

class OutageTest : public OutboxTest, public ::testing::WithParamInterface<int> {};

TEST_P(OutageTest, NoEventDiesAndEachKeyKeepsItsOrder) {
  const int keys = GetParam();
  PublishNumbers(1, 4 * keys, "n % " + std::to_string(keys));
  std::atomic<int> failures = 0;
  Journal journal;
  Subscription billing = Billing(journal.Handler([&](const Event& /*event*/, auto& /*stop*/) {
    return ++failures <= 60 ? absl::UnavailableError("down") : absl::OkStatus();
  }));
  billing.max_attempts = 2;
  billing.concurrency = 1;
  Drain(billing);
  EXPECT_TRUE(Dead().empty());
  std::map<int, int> last;
  for (const std::string& payload : journal.Entries()) {
    const int number = std::stoi(payload);
    EXPECT_LT(std::exchange(last[number % keys], number), number);
  }
  EXPECT_EQ(journal.size(), 4 * keys);
}

INSTANTIATE_TEST_SUITE_P(Keys, OutageTest, ::testing::Values(1, 3, 500));

using BadEventsTest = OutboxTest;

TEST_F(BadEventsTest, ARunOfThemHoldsUpNoGoodOneAndDies) {
  PublishNumbers(1, 200, "n");
  Journal journal;
  Subscription billing = Billing(journal.Handler([](const Event& event, auto& /*stop*/) {
    return event.id <= 40 ? absl::AbortedError("bad") : absl::OkStatus();
  }));
  billing.max_attempts = 2;
  billing.concurrency = 1;
  Drain(billing);
  EXPECT_EQ(journal.size(), 160);
  EXPECT_EQ(Dead().size(), 40);
}

TEST_F(BadEventsTest, AHandlerCanSayThatTheEventIsAtFault) {
  PublishNumbers(1, 5, "'k'");
  Drain(Billing([](const Event& /*event*/, const std::stop_token& /*stop*/) {
    return absl::InvalidArgumentError("bad");
  }));
  EXPECT_EQ(Dead().size(), 5);
}

TEST_F(BadEventsTest, ADrainGivesUpInAnOutageAndKeepsTheEvents) {
  PublishNumbers(1, 5, "n");
  outbox::DispatcherOptions options = Options();
  options.drain = true;
  const Subscription billing = Billing([](const Event& /*event*/, const std::stop_token& /*stop*/) {
    return absl::AbortedError("down");
  });
  EXPECT_THAT(Dispatcher(options, {billing}).Wait(),
              Refused(absl::StatusCode::kFailedPrecondition, "every attempt"));
  EXPECT_EQ(Status().parked + Status().pending, 5);
}

}  // namespace
}  // namespace pgbarge::test::outage_test
