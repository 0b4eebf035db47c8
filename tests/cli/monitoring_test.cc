#include <netinet/in.h>
#include <sys/socket.h>

#include <cmath>
#include <csignal>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "tests/harness/files.h"
#include "tests/harness/http.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::monitoring_test {
namespace {

using Json = nlohmann::json;
using ::testing::Not;

constexpr const char* kItems = "CREATE TABLE item (id int PRIMARY KEY, name text)";

// Listens on a free loopback port, and never answers.
class Listener {
 public:
  Listener() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    auto* generic = reinterpret_cast<sockaddr*>(&address_);
    socklen_t size = sizeof(address_);
    EXPECT_EQ(bind(socket_.get(), generic, size), 0);
    EXPECT_EQ(listen(socket_.get(), 8), 0);
    EXPECT_EQ(getsockname(socket_.get(), generic, &size), 0);
  }

  int port() const { return ntohs(address_.sin_port); }
  std::string HostAndPort() const { return absl::StrCat("127.0.0.1:", port()); }
  void Close() { socket_ = FileDescriptor(); }

 private:
  FileDescriptor socket_;
  sockaddr_in address_ = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

// The names of the metrics in `text`.
std::set<std::string> MetricNames(const std::string& text) {
  std::set<std::string> names;
  for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \n`{}()[]"))) {
    if (absl::StartsWith(word, "pgbarge_")) names.emplace(word);
  }
  return names;
}

std::string ManualPage() { return ReadFile("docs/monitoring.md"); }

class StatusTest : public ReplicationTest {
 protected:
  Json Status() const { return Json::parse(Command("status", {"--json"})); }
  // The server takes a moment to notice that a client has gone.
  Json StatusOnceStopped() const {
    Json status;
    WaitUntil("status to say that it has stopped", [&] {
      status = Status();
      return status["running"] == false;
    });
    return status;
  }
};

TEST_F(StatusTest, RunningAndThenStopped) {
  Attach(kItems);
  const auto program = Follow();
  const Json running = Status();
  EXPECT_EQ(running["phase"], "replicating");
  EXPECT_EQ(running["running"], true);
  EXPECT_EQ(running["stopped_at"], nullptr);
  EXPECT_EQ(running["tables"][0]["name"], "public.item");
  EXPECT_EQ(running["tables"][0]["state"], "copied");
  EXPECT_THAT(Command("status"), Names("Replicate:    running", "Lag:", "Retained WAL:"));
  for (const auto& field : running.items())
    EXPECT_THAT(ManualPage(), Names("`" + field.key() + "`"));

  program->Signal(SIGTERM, 0);
  source.Sql("INSERT INTO item SELECT n, 'waiting' FROM generate_series(1, 20000) n");
  const Json stopped = StatusOnceStopped();
  EXPECT_TRUE(stopped["stopped_at"].is_string());
  EXPECT_GT(stopped["lag_bytes"], 1000000);
  EXPECT_GT(stopped["retained_wal_bytes"], 1000000);
  EXPECT_TRUE(stopped["lag_seconds"].is_number());
  EXPECT_THAT(Command("status"), Names("not running, since ", " MB"));
}

TEST_F(StatusTest, KilledAfterAnEarlierCleanStop) {
  Attach(kItems);
  Follow()->Signal(SIGKILL, 128 + SIGKILL);
  EXPECT_EQ(StatusOnceStopped()["stopped_at"], nullptr);
  EXPECT_THAT(Command("status"), Names("it was killed"));
}

TEST_F(StatusTest, StoppedAtAConflictAndThenPastIt) {
  Attach(kItems);
  Both("INSERT INTO item VALUES (4242)");
  CatchUp({}, 3);
  EXPECT_THAT(StatusOnceStopped()["stop_reason"].get<std::string>(), Names("insert_exists"));
  EXPECT_THAT(Command("status"), Names("not running, since ", "insert_exists", "4242"));

  CatchUp({"--on-conflict=skip"});
  EXPECT_EQ(StatusOnceStopped()["conflicts"], 1);
  EXPECT_THAT(Command("status"), Names("1, in table pgbarge.conflicts"));
  EXPECT_THAT(Command("status"), Not(Names("insert_exists")));
}

TEST_F(StatusTest, StaysShortWhereTheJsonListsEverything) {
  Attach(kItems);
  for (int i = 0; i < 40; ++i) {
    source.Sql(absl::StrCat("CREATE TABLE newcomer_", i, " (id int PRIMARY KEY)"));
  }
  const std::string text = Command("status");
  EXPECT_THAT(text, Names("newcomer_", "35 more"));
  EXPECT_LT(std::count(text.begin(), text.end(), '\n'), 30);
  EXPECT_GE(Status()["findings"].size(), 40);
}

TEST_F(StatusTest, ReportsWithoutTheSource) {
  Attach(kItems);
  const Flags gone = {"--source=" + source.cluster().Uri("no_such_database")};
  EXPECT_EQ(Json::parse(Command("status", With(gone, {"--json"})))["lag_bytes"], nullptr);
  EXPECT_THAT(Command("status", gone), Names("Lag:          unknown", "no_such_database"));
}

TEST_F(StatusTest, TellsAProcessThatReconnectsFromOneThatWasKilled) {
  Attach(kItems);
  const auto program = Follow();
  Command("status", {"--check"});
  Must(SourceCluster().Stop(StopMode::kFast));
  WaitUntil("the reason", [&] { return Status()["stop_reason"] != nullptr; });
  EXPECT_EQ(Status()["reconnecting"], true);
  EXPECT_THAT(Command("status", {"--check"}, 1),
              ::testing::AllOf(Names("replicate is reconnecting"), Not(Names("killed"))));
  program->Signal(SIGKILL, 128 + SIGKILL);
  WaitUntil("its session to end", [&] { return Status()["reconnecting"] == false; });
  EXPECT_EQ(Status()["stop_reason"], nullptr);
  Must(SourceCluster().Start());
}

TEST_F(StatusTest, ReportsTheSlotWithoutTheTargetAndWarnsBeforeItsLimit) {
  const auto limited =
      NewSourceCluster({{"max_slot_wal_keep_size", "32MB"}, {"max_wal_size", "10GB"}});
  Replication pair(*limited, TargetCluster());
  pair.Attach(kItems);
  const Flags no_target = {"--target=host=/nowhere"};
  EXPECT_THAT(
      pair.Command("status", no_target),
      ::testing::AllOf(Names("Retained WAL", "with room for", "could not connect to the target"),
                       Not(Names("invalidate"))));
  pair.source.Sql(
      "SELECT pg_logical_emit_message(true, '', repeat('x', 45 << 20)); INSERT INTO item VALUES "
      "(1)");
  const Json status = Json::parse(pair.Command("status", With(no_target, {"--json"})));
  EXPECT_GT(status["lag_bytes"], 45 << 20);
  EXPECT_EQ(status["phase"], nullptr);
  EXPECT_THAT(pair.Command("status", {"--check"}, 1),
              Names("may invalidate it", "1 finding needs attention"));
}

TEST_F(StatusTest, RefusesAnUnknownSlot) {
  EXPECT_THAT(Command("status", {}, 1), Names("pgbarge"));
}

class MetricsTest : public ReplicationTest {
 protected:
  std::string FreeAddressFlag() {
    port_.Close();
    return "--metrics-listen=" + port_.HostAndPort();
  }

  std::string Scrape() const { return test::Scrape(port_.port()); }

  double Metric(const std::string& name, const std::string& labels = "") const {
    return ScrapeValue(port_.port(), absl::StrCat(name, "{", labels, "slot=\"pgbarge\"}"));
  }

  void WaitFor(const std::string& name, double least, const std::string& labels = "") const {
    WaitUntil(absl::StrCat(name, " to reach ", least),
              [&] { return Metric(name, labels) >= least; });
  }

  Listener port_;
};

TEST_F(MetricsTest, FollowTheCopyTheChangesAndAReconnect) {
  source.Sql(absl::StrCat(kItems, "; INSERT INTO item SELECT generate_series(1, 1000)"));
  const auto program = Follow({FreeAddressFlag(), "--on-conflict=skip"});
  WaitFor("pgbarge_phase", 1, "phase=\"replicating\",");
  EXPECT_EQ(Metric("pgbarge_phase", "phase=\"copying\","), 0);
  EXPECT_EQ(Metric("pgbarge_copy_rows"), 1000);
  EXPECT_EQ(Metric("pgbarge_copy_tables_done"), 1);
  EXPECT_EQ(Metric("pgbarge_copy_ratio"), 1);
  WaitFor("pgbarge_connected", 1);
  WaitFor("pgbarge_lag_bytes", 0);
  WaitFor("pgbarge_retained_wal_bytes", 0);

  source.Sql("UPDATE item SET name = 'changed'");
  WaitFor("pgbarge_rows_total", 1000);
  EXPECT_EQ(Metric("pgbarge_transactions_total"), 1);
  WaitFor("pgbarge_batches_total", 1);

  target.Sql("INSERT INTO item VALUES (4242)");
  source.Sql("INSERT INTO item VALUES (4242)");
  WaitFor("pgbarge_conflicts_total", 1);

  EXPECT_EQ(Metric("pgbarge_reconnects_total"), 0);
  source.Sql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
  WaitFor("pgbarge_reconnects_total", 1);
  program->Signal(SIGTERM, 0);
}

TEST_F(MetricsTest, AllThatTheManualNamesAreThereBeforeTheSourceAnswers) {
  const Listener silent;
  const auto program =
      Start({FreeAddressFlag(), "--source=postgresql://" + silent.HostAndPort() + "/db"});
  WaitUntil("the first scrape", [&] { return !MetricNames(Scrape()).empty(); });
  EXPECT_TRUE(std::isnan(Metric("pgbarge_lag_bytes")));
  EXPECT_EQ(Metric("pgbarge_connected"), 0);
  // The alert rules are on that page.
  EXPECT_EQ(MetricNames(Scrape()), MetricNames(ManualPage()));
  program->Signal(SIGTERM, 0);
}

TEST_F(MetricsTest, ATableThatIsLeftOutRaisesOne) {
  Attach(kItems, {kNoDdl});
  const auto program = Follow({FreeAddressFlag()});
  target.Sql("CREATE TABLE late AS SELECT 1 AS id");
  source.Sql("CREATE TABLE late (id int PRIMARY KEY)");
  WaitUntil("the finding", [&] {
    return absl::StrContains(Scrape(),
                             R"(pgbarge_findings{name="table_not_published",severity="warning")");
  });
  EXPECT_THAT(Scrape(), Not(Names("pgbarge_findings_needing_attention{slot=\"pgbarge\"} 0")));
}

TEST_F(MetricsTest, ABadAddressIsRefusedBeforeAnythingIsSetUp) {
  source.Sql(kItems);
  for (const std::string address :
       {"9930", "127.0.0.1", "127.0.0.1:", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:9930s",
        "::1:9930", "[::1:9930"}) {
    EXPECT_THAT(CatchUp({"--metrics-listen=" + address}, 2),
                Names("--metrics-listen", "HOST:PORT"));
  }
  const Flags taken = {"--metrics-listen=" + port_.HostAndPort()};
  EXPECT_THAT(CatchUp(taken, 1), Names("--metrics-listen", "already in use"));
  EXPECT_EQ(Traces(), "");
  Command("check", taken);
}

}  // namespace
}  // namespace pgbarge::test::monitoring_test
