// check, status, recopy and the metrics of a stream; and how the libraries word their errors.
#include <csignal>
#include <regex>

#include "lib/cdc/admin.h"
#include "lib/replicator/replicator.h"
#include "tests/harness/files.h"
#include "tests/harness/http.h"
#include "tests/harness/json_stream.h"

namespace pgbarge::test::watching_test {
namespace {

using Json = nlohmann::json;
using ::testing::Not;

std::set<std::string> MetricsIn(const std::string& text) {
  const std::regex name("[`\n](pgbarge_[a-z_]+)[`{]");
  return {std::sregex_token_iterator(text.begin(), text.end(), name, 1), {}};
}

class WatchingTest : public ReplicationTest {
 protected:
  WatchingTest() { source.Sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"); }

  std::string Ask(const std::string& command, const Flags& flags = {}, int exit_code = 0) {
    return Program(With({command, "--source=" + source.Uri()}, flags)).Wait(exit_code);
  }

  JsonStream stream_{source};
};

TEST_F(WatchingTest, CheckListsBlockersAndChangesNothing) {
  source.Sql("CREATE TABLE bare (v int)");
  const std::string untouched = Traces();
  const std::string closed =
      absl::StrCat("--to=nats://me:hunter2@127.0.0.1:", Must(sandbox::FreePort()));
  EXPECT_THAT(Ask("check", {closed}, 1),
              ::testing::AllOf(Names("public.bare", "NATS at 127.0.0.1", "2 blocker(s)"),
                               Not(Names("hunter2"))));
  EXPECT_THAT(Ask("check", {"--keyless=full", "--snapshot"}),
              Names("pgbarge stream", "0 blocker(s)"));
  EXPECT_THAT(Ask("check", {"--target="}, 2), Names("--target is missing"));
  EXPECT_EQ(Traces(), untouched);
}

TEST_F(WatchingTest, StatusFollowsAStreamFromRequestToLostSlot) {
  EXPECT_THAT(Ask("status", {}, 2), Names("--target is missing", "no stream"));
  stream_.Drain();
  EXPECT_THAT(Ask("recopy", {"--tables=typo"}, 1), Names("typo"));
  Ask("recopy", {"--tables=t"});
  const Json stopped = Json::parse(Ask("status", {"--json"}));
  EXPECT_EQ(stopped["running"], false);
  EXPECT_EQ(stopped["tables"].at(0)["name"], "public.t");
  EXPECT_GT(stopped["lag_bytes"], 0);
  EXPECT_THAT(Ask("status", {"--check"}, 1), Names("not running"));
  EXPECT_EQ(Actions(stream_.Drain()), "BTIC");

  const auto program = stream_.Start();
  source.WaitForRow("SELECT FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')");
  EXPECT_THAT(Ask("status", {"--check"}), Names("running", "captured"));
  Ask("check");
  program->Send(SIGSTOP);
  source.Sql("INSERT INTO t VALUES (2)");
  EXPECT_THAT(Ask("status", {"--check", "--max-lag=1s"}, 1), Names("the lag is above"));
  program->Send(SIGCONT);
  program->Signal(SIGTERM, 0);
  source.WaitForRow("SELECT FROM pg_replication_slots WHERE NOT active");
  source.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  EXPECT_THAT(Ask("status"), Names("no longer exists"));
}

TEST_F(WatchingTest, MetricsAreThoseOfTheManual) {
  const int port = Must(sandbox::FreePort());
  const auto program =
      stream_.Start({"--snapshot", absl::StrCat("--metrics-listen=127.0.0.1:", port)});
  WaitUntil("the figures come", [&] {
    return ScrapeValue(port, "pgbarge_tables_synced_total") == 1 &&
           ScrapeValue(port, "pgbarge_retained_wal_bytes") > 0;
  });
  EXPECT_EQ(ScrapeValue(port, "pgbarge_rows_total"), 1);
  EXPECT_EQ(ScrapeValue(port, "pgbarge_messages_total"), 3);
  EXPECT_EQ(ScrapeValue(port, "pgbarge_connected"), 1);
  std::set<std::string> served = MetricsIn(Scrape(port));
  served.insert("pgbarge_findings");
  std::set<std::string> documented = MetricsIn(ReadFile("docs/stream.md"));
  documented.erase("pgbarge_outbox");
  EXPECT_EQ(served, documented);
}

TEST_F(WatchingTest, TheLibrariesNameOptions) {
  EXPECT_THAT(cdc::Check({.memory_limit = 1}).status().message(), Names("options.memory_limit: "));
  const auto findings = Must(cdc::Check({.source = source.Uri(), .publication = "a --slot"}));
  EXPECT_THAT(findings.at(0).message, Names("\"a --slot\""));
  EXPECT_THAT(findings.at(0).fix,
              ::testing::AllOf(Names("options.create_publication"), Not(Names("--"))));
  EXPECT_THAT(replicator::Replicate(
                  {.source = source.Uri(), .target = target.Uri(), .excluded_tables = "\""})
                  .status()
                  .message(),
              Names("options.excluded_tables"));
}

}  // namespace
}  // namespace pgbarge::test::watching_test
