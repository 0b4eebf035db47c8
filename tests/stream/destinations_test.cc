// pgbarge stream --to, with each destination.
#include <csignal>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "lib/base/byte_size.h"
#include "lib/base/wait.h"
#include "openssl/hmac.h"
#include "tests/harness/files.h"
#include "tests/harness/http.h"
#include "tests/harness/json_stream.h"
#include "tests/harness/receivers.h"

namespace pgbarge::test::destinations_test {
namespace {

using Json = nlohmann::json;
using ::testing::ElementsAre;
using ::testing::Not;

class Destinations : public ReplicationTest {
 protected:
  Destinations() {
    source.Sql("CREATE TABLE t (id int PRIMARY KEY, n int, v text)");
    stream_.Drain();
  }

  std::string Send(const std::string& url, const Flags& flags = {}, int exit_code = 0) {
    return stream_.Start(With({"--endpos=now", "--to=" + url}, flags))->Wait(exit_code);
  }
  void WaitUntilConfirmed(Program& program, Lsn lsn) {
    WaitUntil("the slot is confirmed", [&] {
      program.ExpectRunning();
      return program.HasEnded() ||
             !source
                  .Sql(absl::StrFormat("SELECT 1 FROM pg_replication_slots WHERE slot_name = "
                                       "'pgbarge' AND confirmed_flush_lsn >= '%s'",
                                       lsn.ToString()))
                  .empty();
    });
  }

  JsonStream stream_{source};
  const std::string directory_ = ::testing::TempDir() + source.name();
};

class EachDestinationTest : public Destinations, public ::testing::WithParamInterface<const char*> {
 protected:
  std::unique_ptr<Program> Follow(const Flags& flags = {}) {
    return stream_.Start(With({"--to=" + receiver_->Url(), "--format=debezium"}, flags));
  }

  std::unique_ptr<Receiver> receiver_ = Receiver::Make(GetParam(), "pgbarge.public.t");
};

INSTANTIATE_TEST_SUITE_P(All, EachDestinationTest, ::testing::ValuesIn(kReceiverKinds),
                         [](const auto& info) { return info.param; });

// Each row counts its own updates. A repeat goes back to an earlier count, but none is ever
// skipped.
TEST_P(EachDestinationTest, HasEveryRowInOrderThroughKillsOfBothEnds) {
  constexpr int kKeys = 40;
  std::mt19937_64 random = SeededRandom();
  source.Sql(absl::StrFormat("INSERT INTO t SELECT g, 1 FROM generate_series(1, %d) g", kKeys));
  std::atomic<uint64_t> commits = 0;
  std::jthread writer([&, seed = random()](const std::stop_token& stop) {
    std::mt19937_64 own(seed);
    for (pg::Connection connection = source.Connect(); !stop.stop_requested(); ++commits) {
      Must(connection.Run(absl::StrFormat(
          "UPDATE t SET n = n + 1 WHERE id %% 8 = %d; SELECT pg_sleep(0.004)", own() % 8)));
    }
  });
  const auto let_time_pass = [&] {
    WaitUntil("more commits", [&, goal = commits + random() % 100] { return commits > goal; });
  };
  auto program = Follow();
  for (int round = 0; round < 8; ++round) {
    let_time_pass();
    const bool kills_destination = round % 4 != 0;
    if (kills_destination) receiver_->SetUp(false);
    let_time_pass();
    if (round % 2 == 0) {
      program->Signal(SIGKILL, 128 + SIGKILL);
      program = Follow();
    }
    if (kills_destination) receiver_->SetUp(true);
    if (round % 3 == 0) WaitUntilConfirmed(*program, source.WalPosition());
  }
  writer = {};
  WaitUntilConfirmed(*program, source.WalPosition());
  program->Signal(SIGTERM, 0);

  std::map<int, int> last;
  int repeats = 0;
  for (const support::Received& message : receiver_->Read()) {
    const Json row = Json::parse(message.value.value())["after"];
    int& seen = last[row["id"]];
    ASSERT_LE(row["n"], seen + 1) << row;
    repeats += row["n"] <= seen ? 1 : 0;
    seen = row["n"];
  }
  EXPECT_EQ(absl::StrJoin(last, "\n", absl::PairFormatter("|")),
            source.Sql("SELECT id, n FROM t ORDER BY 1"));
  EXPECT_TRUE(repeats == 0 || GetParam() != std::string("nats")) << repeats;
}

TEST_P(EachDestinationTest, AnOutageConfirmsNothingAndKeepsMemoryBounded) {
  if (GetParam() == std::string("file")) GTEST_SKIP() << "a file has no outage";
  receiver_->SetUp(false);
  source.Sql("INSERT INTO t SELECT g, 0, repeat('v', 2000) FROM generate_series(1, 50000) g");
  const Lsn end = source.WalPosition();
  const int port = Must(sandbox::FreePort());
  const auto program = Follow({"--memory-limit=8MB", "--catch-up=false",
                               absl::StrCat("--metrics-listen=127.0.0.1:", port)});
  WaitUntil("it fails", [&] {
    return ScrapeValue(port, "pgbarge_destination_failures_total") > 0 &&
           ScrapeValue(port, "pgbarge_messages_in_flight") > 0;
  });
  EXPECT_GT(ScrapeValue(port, "pgbarge_lag_seconds"), 0);
  program->Signal(SIGTERM, 0);
  program->ExpectPeakMemoryBelow(72 * kMiB);
  EXPECT_EQ(source.Sql(absl::StrFormat(
                "SELECT confirmed_flush_lsn < '%s'::pg_lsn - 1000 FROM pg_replication_slots",
                end.ToString())),
            "t");
}

class KafkaTest : public Destinations {
 protected:
  void SetUp() override {
    if (!kCanRunKafka) GTEST_SKIP();
  }
};

TEST_F(KafkaTest, HasKeysTombstonesAndATopicForEachTable) {
  const support::KafkaMock kafka;
  source.Sql(R"(CREATE TABLE "a b" (v int); INSERT INTO "a b" VALUES (1);
      INSERT INTO t VALUES (1); UPDATE t SET id = 2; DELETE FROM t)");
  Send("kafka://" + kafka.address() + "/cdc.{table}");
  std::map<std::string, std::string> operations;
  for (const support::Received& message : Must(kafka.Read("cdc.t"))) {
    operations[message.key] +=
        message.value ? Json::parse(*message.value)["op"].get<std::string>() : "0";
    if (message.headers.contains("__debezium.newkey"))
      operations["new"] = message.headers.at("__debezium.newkey");
  }
  EXPECT_EQ(operations,
            (std::map<std::string, std::string>{
                {R"({"id":1})", "cd0"}, {R"({"id":2})", "cd0"}, {"new", R"({"id":2})"}}));
  EXPECT_EQ(Must(kafka.Read("cdc.a-20b")).at(0).key, "");
  EXPECT_EQ(Json::parse(Must(kafka.Read("cdc.schema_changes")).at(0).value.value())["ddl"]["tag"],
            "CREATE TABLE");
}

TEST_F(KafkaTest, AMessageThatIsTooLargeIsAStopAndNoLoss) {
  support::KafkaMock kafka;
  const std::string url = "kafka://" + kafka.address();
  source.Sql("INSERT INTO t VALUES (1, 0, ''), (7, 0, repeat('v', 1100000))");
  EXPECT_THAT(Send(url, {}, 1),
              Names("\"public.t\" at LSN 0/", R"({"id":7})", "message.max.bytes"));
  source.Sql("INSERT INTO t VALUES (8)");
  for (int partition = 0; partition < 4; ++partition)
    kafka.FailNext(RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE);
  EXPECT_THAT(Send(url, {"--to-option=message.max.bytes=2000000"}, 1),
              Names("\"public.t\" at LSN 0/", R"({"id":)", "too large"));
  const support::KafkaMock mended;
  Send("kafka://" + mended.address() + "?message.max.bytes=2000000");
  EXPECT_EQ(Must(mended.Count("pgbarge.public.t")), 3);
}

using NatsTest = Destinations;

TEST_F(NatsTest, ARefusedMessageIsNotOvertakenByItsKey) {
  const auto nats = Must(support::NatsServer::Create(directory_));
  Must(nats->AddStream("mine", "db.>", 2000));
  const std::string url = "nats://" + nats->address() + "/db.{table}";
  source.Sql(
      "INSERT INTO t VALUES (1, 1), (7, 1); UPDATE t SET n = 2, v = repeat('v', 3000) WHERE id = "
      "7; UPDATE t SET n = 3, v = ''");
  EXPECT_THAT(Send(url, {}, 1), Names("\"public.t\" at LSN 0/", R"({"id":7})", "exceeds maximum"));
  Must(nats->AddStream("mine", "db.>", -1));
  Send(url);
  std::vector<int> counts;
  for (const support::Received& message : Must(nats->Read("mine"))) {
    if (message.key == R"({"id":7})")
      counts.push_back(Json::parse(message.value.value())["after"]["n"]);
  }
  EXPECT_THAT(counts, ElementsAre(1, 2, 3));

  source.Sql("INSERT INTO t VALUES (9, 0, repeat('v', 1100000))");
  EXPECT_THAT(Send(url, {}, 1), Names(R"({"id":9})", "max_payload"));
}

// The first change is new to JetStream, as it would be once its ID is forgotten, and the second is
// not.
TEST_F(NatsTest, ARepeatThatIsStoredIsNeverTheLastOfItsKey) {
  const auto nats = Must(support::NatsServer::Create(directory_));
  source.Sql(
      R"(SELECT pg_copy_logical_replication_slot('pgbarge', 'earlier'); INSERT INTO t VALUES (1, 1); UPDATE t SET n = 2)");
  Send("nats://" + nats->address(), {"-o", "skipped.operations=c"});
  source.Sql(
      R"(SELECT pg_drop_replication_slot('pgbarge'); SELECT pg_copy_logical_replication_slot('earlier', 'pgbarge'))");
  Send("nats://" + nats->address());
  EXPECT_THAT(
      Collect(Must(nats->Read("pgbarge")),
              [](const auto& message) { return int{Json::parse(*message.value)["after"]["n"]}; }),
      ElementsAre(2, 1, 2));
}

TEST_F(NatsTest, ASubjectThatNoStreamHasIsAStop) {
  const auto nats = Must(support::NatsServer::Create(directory_));
  Must(nats->AddStream("mine", "pgbarge.public.other", -1));
  source.Sql("INSERT INTO t VALUES (1)");
  EXPECT_THAT(Send("nats://" + nats->address(), {}, 1),
              Names("no JetStream stream has subject pgbarge.public.t"));
}

TEST_F(NatsTest, LogsInOverTlsAndShowsNoPassword) {
  std::filesystem::create_directories(directory_);
  Program("/usr/bin/openssl",
          {"req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost", "-addext",
           "subjectAltName=DNS:localhost,IP:127.0.0.1", "-keyout", directory_ + "/key", "-out",
           directory_ + "/crt"},
          {}, -1)
      .Wait(0);
  const auto nats = Must(support::NatsServer::Create(
      directory_, absl::StrFormat(R"(authorization { user: me, password: "hunter/2" }
      tls { cert_file: "%1$s/crt", key_file: "%1$s/key" })",
                                  directory_)));
  const std::string place = "@" + nats->address() + "?ca-file=" + directory_ + "/crt";
  source.Sql("INSERT INTO t VALUES (1)");
  EXPECT_THAT(Send("nats://me:hunter3" + place, {}, 1),
              ::testing::AllOf(Names("credentials"), Not(Names("hunter"))));
  EXPECT_THAT(Send("nats://me:hunter%2F2" + place),
              ::testing::AllOf(Names("created JetStream stream"), Not(Names("hunter"))));
}

class WebhookTest : public Destinations {
 protected:
  Webhook webhook_;
};

TEST_F(WebhookTest, SignsAndWaitsAsItIsTold) {
  webhook_.SetAnswer([count = 0](const Webhook::Request& /*request*/) mutable {
    return count++ == 0 ? "429 Slow\r\nRetry-After: 2" : "200 OK";
  });
  source.Sql("INSERT INTO t VALUES (1)");
  const std::string log = Send(webhook_.Url() + "?token=hunter1",
                               {"--to-option=secret=whsec_" + absl::Base64Escape("hunter2"),
                                "--to-option=header=Authorization: Bearer hunter3"});
  EXPECT_THAT(log, ::testing::AllOf(Names("429"), Not(Names("hunter"))));
  auto requests = webhook_.Requests();
  ASSERT_EQ(requests.size(), 2);
  EXPECT_GE(requests[1].time - requests[0].time, absl::Seconds(2));
  EXPECT_EQ(Actions(Json::parse(requests[1].body)), "BIC");
  auto& headers = requests[1].headers;
  EXPECT_EQ(headers["authorization"], "Bearer hunter3");
  const std::string content =
      headers["webhook-id"] + "." + headers["webhook-timestamp"] + "." + requests[1].body;
  std::string digest(32, '\0');
  HMAC(EVP_sha256(), "hunter2", 7, reinterpret_cast<const unsigned char*>(content.data()),
       content.size(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  EXPECT_EQ(headers["webhook-signature"], "v1," + absl::Base64Escape(digest));
}

TEST_F(WebhookTest, FindsTheMessageThatIsRefusedAndFollowsNoRedirect) {
  source.Sql(
      "INSERT INTO t SELECT g, 0, CASE g WHEN 37 THEN 'poison' END FROM generate_series(1, 100) g");
  const Webhook elsewhere;
  webhook_.SetAnswer([&](const Webhook::Request& /*request*/) {
    return "307 Moved\r\nLocation: " + elsewhere.Url();
  });
  EXPECT_THAT(Send(webhook_.Url(), {}, 1), Names("307", "Redirects"));
  EXPECT_TRUE(elsewhere.Requests().empty());
  webhook_.SetAnswer([](const Webhook::Request& request) {
    return absl::StrContains(request.body, "poison") ? "422 No" : "200 OK";
  });
  EXPECT_THAT(Send(webhook_.Url(), {}, 1), Names("\"public.t\" at LSN 0/", R"({"id":37})", "422"));
  webhook_.SetAnswer([](const Webhook::Request& request) {
    return request.body.size() > 2000 ? "413 Large" : "200 OK";
  });
  Send(webhook_.Url());
  EXPECT_THAT(webhook_.Requests().back().body, Names(R"("action":"C")"));
}

using CommandDestinationTest = Destinations;

TEST_F(CommandDestinationTest, StopsAtARefusalAndAtAMissingProgram) {
  source.Sql("INSERT INTO t VALUES (1, 0, ''), (2, 0, 'poison')");
  EXPECT_THAT(Send("exec:no-such-program", {}, 1), Names("127", "not found"));
  EXPECT_THAT(Send("exec:! grep -q poison || exit 65", {}, 1), Names(R"({"id":2})"));
  Send("exec:cat");
  EXPECT_THAT(stream_.Text(), Names("poison"));
}

TEST_F(CommandDestinationTest, ASnapshotGivesWayToDdlAndThenReplacesWhatItHasSent) {
  std::filesystem::create_directories(directory_);
  source.Sql("INSERT INTO t SELECT g, 0, repeat('v', 2000) FROM generate_series(1, 9000) g");
  // It takes one batch, and the others once the file "up" is there.
  const auto program = stream_.Start(
      {"--slot=new", "--snapshot", "--endpos=now", "--format=debezium",
       absl::StrFormat("--to=exec:cd %s; test -e up -o ! -e lines && cat >>lines", directory_)});
  WaitUntil("the first rows come", [&] { return std::filesystem::exists(directory_ + "/lines"); });
  source.Sql("DELETE FROM t WHERE id <> 2; ALTER TABLE t ADD more int");
  std::ofstream(directory_ + "/up").close();
  EXPECT_THAT(program->Wait(0), Names("giving way"));
  const Lines lines = ParseLines(ReadFile(directory_ + "/lines"));
  EXPECT_EQ(lines.at(lines.size() - 2)["op"], "t");
  EXPECT_EQ(lines.back()["key"]["id"], 2);
}

TEST_F(WebhookTest, EqualBatchesHaveDifferentIds) {
  source.Sql("CREATE TABLE bare (v int); INSERT INTO bare SELECT 1 FROM generate_series(1, 9)");
  Send(webhook_.Url(), {"--to-option=batch-size=2"});
  auto requests = webhook_.Requests();
  EXPECT_GT(requests.size(), 2);
  EXPECT_EQ(
      CollectSet(requests, [](const auto& request) { return request.headers.at("webhook-id"); })
          .size(),
      requests.size());
}

class FileDestinationTest : public Destinations {
 protected:
  FileDestinationTest() { std::filesystem::create_directories(directory_); }

  // The actions in each file, oldest first.
  std::vector<std::string> Files() const {
    std::set<std::filesystem::path> names(std::filesystem::directory_iterator(directory_), {});
    names.erase(path_);
    std::vector<std::string> files =
        Collect(names, [](const std::string& name) { return Actions(ParseLines(ReadFile(name))); });
    files.push_back(Actions(ParseLines(ReadFile(path_))));
    return files;
  }

  const std::string path_ = directory_ + "/changes";
};

TEST_F(FileDestinationTest, RotatesBySizeBetweenTransactions) {
  source.Sql(
      "INSERT INTO t SELECT generate_series(1, 9); INSERT INTO t VALUES (10); UPDATE t SET n = 1 "
      "WHERE id < 5; DELETE FROM t WHERE id = 1");
  Send(path_, {"--rotate-size=1kB"});
  EXPECT_THAT(Files(), ElementsAre("BIIIIIIIIIC", "BICBUUUUC", "BDC"));
}

TEST_F(FileDestinationTest, RotatesAtSighupAndIsNeverWrittenDeleted) {
  const auto program = stream_.Start({"--to=" + path_});
  source.Sql("INSERT INTO t VALUES (1)");
  WaitUntilConfirmed(*program, source.WalPosition());
  program->Send(SIGHUP);
  WaitUntil("it rotates", [&] { return Files().size() == 2 && std::filesystem::exists(path_); });
  std::filesystem::remove(path_);
  WaitUntil("it opens another", [&] { return std::filesystem::exists(path_); });
  source.Sql("DELETE FROM t");
  WaitUntilConfirmed(*program, source.WalPosition());
  program->Signal(SIGTERM, 0);
  EXPECT_THAT(Files(), ElementsAre("BIC", "BDC"));
}

TEST_F(FileDestinationTest, StandardOutputOutlivesSighupButNotItsFile) {
  const auto program = stream_.Start();
  WaitUntilConfirmed(*program, source.WalPosition());
  source.WaitForRow("SELECT FROM pg_stat_replication");
  program->Send(SIGHUP);
  std::filesystem::remove(stream_.path());
  source.Sql("INSERT INTO t VALUES (1)");
  EXPECT_THAT(program->Wait(1), Names("deleted"));
  EXPECT_EQ(Actions(stream_.Drain()), "BIC");
}

TEST_F(FileDestinationTest, AWrongDestinationLeavesNothingOnTheSource) {
  const std::string untouched = Traces();
  const std::string closed = absl::StrCat("127.0.0.1:", Must(sandbox::FreePort()));
  for (const std::string& url :
       {directory_ + "/missing/file", directory_, "nats://" + closed, "http://" + closed})
    Send(url, {"--slot=new"}, 1);
  if (kCanRunKafka) Send("kafka://" + closed, {"--slot=new"}, 1);
  for (const char* flag : {"--to=", "--to=kafak://x", "--format=avro",
                           "--option=include-everything", "--to-option=a=b", "--rotate-size=1MB"})
    stream_.Refusal({"--slot=new", flag}, 2);
  Send("nats://" + closed + "/{tabel}", {"--slot=new"}, 2);
  Send("exec:cat", {"--slot=new", "-o", "format-version=1"}, 2);
  EXPECT_EQ(Traces(), untouched);
}

}  // namespace
}  // namespace pgbarge::test::destinations_test
