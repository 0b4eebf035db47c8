// pgbarge outbox dispatch into a destination, and its metrics.
#include <csignal>
#include <regex>
#include <set>

#include "absl/strings/str_cat.h"
#include "lib/sandbox/cluster.h"
#include "tests/harness/http.h"
#include "tests/harness/receivers.h"
#include "tests/outbox/command_fixture.h"

namespace pgbarge::test::relay_test {
namespace {

class RelayTest : public OutboxCommandTest, public ::testing::WithParamInterface<const char*> {};

TEST_P(RelayTest, EventsArriveInOrderThroughAnOutageAndAKill) {
  const std::string kind = GetParam();
  const auto receiver = Receiver::Make(kind, "shop.orders");
  const int port = Must(sandbox::FreePort());
  const Flags relay =
      Command("dispatch", {"--subscription=billing", "--topic=shop.*", "--to=" + receiver->Url(),
                           "--lease=1s", "--max-attempts=1"});
  const auto publish = [&](int first) {
    database.Sql(
        absl::StrCat("SELECT pgbarge_outbox.publish('shop.orders', 'n' || n || 'n', 'k', "
                     "'{\"h\":\"v\"}') FROM generate_series(",
                     first, ", ", first + 49, ") n"));
  };
  publish(1);
  Program program(With(relay, {absl::StrCat("--metrics-listen=127.0.0.1:", port)}));
  WaitUntilFinished();
  if (kind != "file") receiver->SetUp(false);
  publish(51);
  if (kind != "file") {
    WaitUntil("a failure", [&] { return ScrapeValue(port, "pgbarge_outbox_failures_total") > 0; });
    EXPECT_EQ(Status().pending, 50);
  }
  program.Signal(SIGKILL, 128 + SIGKILL);
  if (kind != "file") receiver->SetUp(true);
  Run(With(relay, {"--drain"}));

  int highest = 0;
  const std::regex number("n([0-9]+)n");
  for (const support::Received& message : receiver->Read()) {
    const std::string value = message.value.value_or("");
    std::smatch match;
    ASSERT_TRUE(std::regex_search(value, match, number)) << value;
    ASSERT_LE(std::stoi(match[1]), highest + 1);
    highest = std::max(highest, std::stoi(match[1]));
    if (kind == "kafka" || kind == "nats") {
      EXPECT_EQ(message.headers.at("h"), "v");
    }
  }
  EXPECT_EQ(highest, 100);
  EXPECT_TRUE(Dead().empty());
}

INSTANTIATE_TEST_SUITE_P(All, RelayTest, ::testing::ValuesIn(kReceiverKinds),
                         [](const auto& info) { return info.param; });

using OutputTest = OutboxCommandTest;

TEST_F(OutputTest, APipeThatNobodyReadsFinishesNoEvent) {
  PublishNumbers(1, 50);
  const std::string script = R"(set -o pipefail; "$@" | until read -t 0; do sleep 0.05; done)";
  Program("bash", With({"-c", script, "bash", kPgbarge}, Dispatch({"--drain"})), {}, -1).Wait(1);
  EXPECT_EQ(Status().pending, 50);
}

TEST_F(OutputTest, ADrainGivesUpWhileItsDestinationIsDown) {
  Webhook webhook;
  webhook.SetAnswer([](const Webhook::Request& /*request*/) { return "503 Down"; });
  Publish("x");
  const int port = Must(sandbox::FreePort());
  Program program(
      Dispatch({"--to=" + webhook.Url(), "--drain", "--max-attempts=1", "--shutdown-timeout=1s",
                absl::StrCat("--metrics-listen=127.0.0.1:", port)}));
  WaitUntil("the outage", [&] { return ScrapeValue(port, "pgbarge_outbox_outage_seconds") > 0; });
  EXPECT_THAT(program.Wait(1), Names("every attempt has failed"));
  EXPECT_EQ(Status().pending, 1);
  EXPECT_TRUE(Dead().empty());
}

// The webhook asks for an hour's rest, so only a destination that is opened anew sends again.
TEST_F(OutputTest, ADestinationForgetsWhatItWasTryingWhenTheLeaseIsLost) {
  Webhook webhook;
  webhook.SetAnswer(
      [](const Webhook::Request& /*request*/) { return "503 Down\r\nRetry-After: 3600"; });
  Publish("x", "k");
  Program program(Dispatch({"--to=" + webhook.Url()}));
  WaitUntil("a request", [&] { return !webhook.Requests().empty(); });
  webhook.SetAnswer([](const Webhook::Request& /*request*/) { return "200 OK"; });
  database.Sql(R"(SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                  WHERE datname = current_database() AND application_name LIKE 'pgbarge%' AND pid <> pg_backend_pid())");
  WaitUntilFinished();
  program.Signal(SIGTERM, 0);
  EXPECT_EQ(webhook.Requests().size(), 2);
}

TEST_F(OutputTest, AnEventThatABrokerRefusesDiesAlone) {
  if (!kCanRunKafka) GTEST_SKIP();
  const auto receiver = Receiver::Make("kafka", "orders");
  database.Sql("SELECT pgbarge_outbox.publish('orders', repeat('x', 2000000), 'k')");
  Publish("small", "k");
  EXPECT_THAT(Run(Dispatch({"--to=" + receiver->Url(), "--drain", "--max-attempts=1"}), 1),
              Names("1 event died"));
  EXPECT_EQ(receiver->Read().at(0).value, "small");
  EXPECT_EQ(Dead().at(0).event.id, 1);
}

std::set<std::string> OutboxMetricsIn(const std::string& text) {
  const std::regex name("pgbarge_outbox_[a-z_]+");
  return {std::sregex_token_iterator(text.begin(), text.end(), name), {}};
}

TEST_F(OutputTest, TheMetricsAreThoseOfTheManual) {
  Publish("x");
  const int port = Must(sandbox::FreePort());
  Program program(Dispatch(
      {"--exec=exit 65", "--max-attempts=1", absl::StrCat("--metrics-listen=127.0.0.1:", port)}));
  WaitUntil("the count", [&] { return ScrapeValue(port, "pgbarge_outbox_dead_events") == 1; });
  std::ifstream page("docs/outbox.md");
  EXPECT_EQ(OutboxMetricsIn(Scrape(port)),
            OutboxMetricsIn({std::istreambuf_iterator<char>(page), {}}));
  program.Signal(SIGTERM, 0);
}

}  // namespace
}  // namespace pgbarge::test::relay_test
