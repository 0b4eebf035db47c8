// pgbarge outbox.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "lib/base/byte_size.h"
#include "tests/outbox/command_fixture.h"

namespace pgbarge::test::command_test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

using CommandTest = OutboxCommandTest;

TEST_F(CommandTest, PublishTakesLinesAsEditorsSaveThem) {
  EXPECT_THAT(PublishFile("\xEF\xBB\xBFone\r\n\r\n  \n \"two\" \\ é\nthree", 0, {"--key=http://k"}),
              HasSubstr("published 3 events"));
  EXPECT_EQ(Log(), "one| \"two\" \\ é|three");
  EXPECT_THAT(Run(Dispatch({"--drain"})),
              HasSubstr(R"({"id":2,"topic":"orders","key":"http://k","payload":" \"two\" \\ é",)"));
  EXPECT_THAT(PublishFile("", 0), HasSubstr("published 0 events"));
}

TEST_F(CommandTest, PublishNamesABadLineAndPublishesNoneOfItsFile) {
  std::string good;
  for (int i = 0; i < 2500; ++i) good += "x\n";
  const std::string largest(outbox::kMaxPayload, 'x');
  EXPECT_THAT(PublishFile(good + largest + "x\n", 1), Names("line 2501", "8 MB", "Nothing was"));
  EXPECT_THAT(PublishFile(good + "caf\xE9\n", 1), Names("line 2501", "UTF-8", "Nothing was"));
  EXPECT_THAT(PublishFile(std::string("x\0\n\0", 4), 1), Names("line 1", "UTF-16"));
  EXPECT_THAT(PublishFile(good, 2, {"--topic= "}), Names("--topic", "empty"));
  EXPECT_THAT(PublishFile(good, 2, {"--key="}), Names("--key", "empty"));
  EXPECT_THAT(PublishFile("a\rb\r", 1), Names("carriage returns", "CRLF"));
  const FileDescriptor endless(open("/dev/zero", O_RDONLY | O_CLOEXEC));
  EXPECT_THAT(Program(kPgbarge, Command("publish", {"--topic=t"}), {}, endless.get()).Wait(1),
              Names("line 1", "8 MB"));
  EXPECT_EQ(Log(), "");
  PublishFile(largest + "\r\n", 0);
  EXPECT_EQ(Log().size(), largest.size());
}

TEST_F(CommandTest, PublishCommitsWhenAPipePausesAndSaysHowFarItGot) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const FileDescriptor its_end(ends[0]);
  const FileDescriptor input(ends[1]);
  Program publish(kPgbarge, Command("publish", {"--topic=orders"}), {}, its_end.get());
  ASSERT_EQ(write(input.get(), "one\ntwo\nthr", 11), 11);
  WaitUntil("both lines", [this] { return Log() == "one|two"; });
  ASSERT_EQ(write(input.get(), "\xFF\n", 2), 2);
  EXPECT_THAT(publish.Wait(1), Names("line 3", "Lines 1 to 2 were published"));
}

TEST_F(CommandTest, ExecGetsTheEventAsDataAndNeverAsCode) {
  const std::string text = "'; touch $DIR/ran; \"$(touch $DIR/ran)\" `touch $DIR/ran`\nx";
  Must(outbox::Publisher({.database = database.Uri()}).Publish({text, text, text, {{"h", "\""}}}));
  std::ofstream(scratch + "/flags")
      << R"(--exec="cat" --squeeze-blank - >"$DIR/in"; printf '%s|' http://x "$PGBARGE_EVENT_ID" )"
      << R"("$PGBARGE_EVENT_TOPIC" "$PGBARGE_EVENT_KEY" "$PGBARGE_EVENT_HEADERS")"
      << "\r\n";
  EXPECT_EQ(Run(Dispatch({"--topic", text, "--drain", "--flagfile", scratch + "/flags"})),
            absl::StrCat("http://x|1|", text, "|", text, R"(|{"h":"\""}|)"));
  EXPECT_EQ(File("in"), text);
  EXPECT_FALSE(std::filesystem::exists(scratch + "/ran"));
}

TEST_F(CommandTest, AFailingCommandEndsUpDeadAndIsRedriven) {
  Publish("echo it is broken >&2; exit 7", "a");
  Publish("sleep 600 & echo $! >$DIR/child; wait", "b");
  Publish("echo fine", "a");
  const Flags flags = {"--exec=sh",
                       "--drain",
                       "--max-attempts=2",
                       "--on-dead=Block",
                       "--wait-out-outages=false",
                       "--handler-timeout=1s",
                       "--first-retry-delay=1ms"};
  EXPECT_THAT(Run(Dispatch(flags), 1), AllOf(Not(HasSubstr("fine")), HasSubstr("2 events died")));
  EXPECT_THAT(Run(Command("dead")), Names(R"("error":"the command exited with 7: it is broken")",
                                          "did not return within 1s", R"("blocks_key":true)"));
  const std::string child = absl::StrCat("/proc/", std::stoi(File("child")), "/exe");
  WaitUntil("the command's child to be killed", [&] { return !std::filesystem::exists(child); });
  EXPECT_THAT(Run(Command("status", {"--json"})), Names(R"("dead": 2)", R"("parked": 1)"));

  const Flags redrive = Command("redrive", {"--subscription=billing"});
  EXPECT_THAT(Run(With(redrive, {"--id="}), 2), HasSubstr("--id is empty"));
  EXPECT_THAT(Run(With(redrive, {"--id=3"}), 1), HasSubstr("no dead event 3"));
  EXPECT_THAT(Run(With(redrive, {"--id=2", "--discard"})), HasSubstr("discarded 1 event"));
  EXPECT_THAT(Run(redrive), HasSubstr("redrove 1 event"));
  EXPECT_EQ(Run(Dispatch({"--exec=echo $PGBARGE_EVENT_ID", "--drain"})), "1\n3\n");
}

TEST_F(CommandTest, AnEventThatCrashesTheProcessEndsUpDeadAndAlone) {
  for (int i = 1; i <= 30; ++i) {
    Publish(i == 10 ? "kill -9 $PPID" : absl::StrCat("touch $DIR/", i), absl::StrCat(i % 4));
  }
  int crashes = 0;
  for (; crashes < 20; ++crashes) {
    Program program(Dispatch({"--exec=. /dev/stdin", "--drain", "--lease=500ms", "--max-attempts=2",
                              "--first-retry-delay=1ms"}),
                    {"DIR=" + scratch});
    WaitUntil("it to end", [&] { return program.HasEnded(); });
    if (Status().workers == 0 && Status().pending + Status().parked == 0) break;
  }
  EXPECT_EQ(crashes, 4);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch), {}), 29);
  ASSERT_EQ(Dead().size(), 1);
  EXPECT_EQ(Dead()[0].event.id, 10);
  EXPECT_THAT(Dead()[0].error, HasSubstr("the process ended"));
}

TEST_F(CommandTest, AClosedOutputCostsNoEventAndNoAttempt) {
  PublishNumbers(1, 20000);
  const std::string script = R"(set -o pipefail; "$@" | head -1)";
  EXPECT_THAT(
      Program("bash", With({"-c", script, "bash", kPgbarge}, Dispatch({"--max-attempts=1"})), {},
              -1)
          .Wait(1),
      Names("could not write the output", "will come again"));
  const outbox::SubscriptionStatus status = Status();
  EXPECT_GT(status.pending, 19000);
  EXPECT_EQ(status.parked + status.dead + status.workers, 0);
}

TEST_F(CommandTest, AnOddParentCostsNoEvent) {
  Publish("x");
  const auto run = [](const std::string& script, const Flags& command, int exit_code) {
    return Program("bash", With({"-c", script, "bash", kPgbarge}, command), {}, -1).Wait(exit_code);
  };
  EXPECT_THAT(run(R"(exec "$@" >&-)", Dispatch({"--drain"}), 1), HasSubstr("could not write"));
  EXPECT_THAT(run(R"(exec "$@" <&-)", Command("publish", {"--topic=t"}), 1), HasSubstr("input"));
  run(R"(trap '' CHLD; exec "$@")", Dispatch({"--drain", "--exec=exit 5", "--max-attempts=1"}), 1);
  EXPECT_EQ(Dead().at(0).error, "the command exited with 5");
}

TEST_F(CommandTest, ACommandDiesWithItsDispatcherAndAStopIsNoCrash) {
  Publish("x");
  // The third runs it as a suspect.
  for (const int signal : {SIGKILL, SIGKILL, SIGTERM}) {
    Program program(Dispatch({"--exec=sleep 600 & echo started $!; wait", "--lease=500ms",
                              "--shutdown-timeout=0s", "--max-attempts=1"}));
    program.WaitForOutput("started");
    const std::string output = program.Signal(signal, signal == SIGKILL ? 128 + SIGKILL : 0);
    const std::string child =
        absl::StrCat("/proc/", std::stoi(output.substr(output.find("started") + 7)), "/exe");
    WaitUntil("the command's child to be killed", [&] { return !std::filesystem::exists(child); });
  }
  EXPECT_THAT(Run(Dispatch({"--drain", "--max-attempts=1"})), HasSubstr(R"("attempt":1)"));
}

TEST_F(CommandTest, MemoryStaysBoundedUnderLargeEvents) {
  database.Sql(R"(SELECT pgbarge_outbox.publish('orders', repeat('x', 1000000), 'k')
                  FROM generate_series(1, 400))");
  Program program(Dispatch({"--exec=true", "--drain"}));
  program.Wait(0);
  program.ExpectPeakMemoryBelow(100 * kMiB);
}

TEST_F(CommandTest, UnsubscribeWaitsForItsDispatchers) {
  Program dispatch(Dispatch({}));
  database.WaitForRow("TABLE pgbarge_outbox.worker");
  const Flags unsubscribe = Command("unsubscribe", {"--subscription=billing"});
  EXPECT_THAT(Run(Command("status")), Names("billing", "orders", "1 dispatcher"));
  EXPECT_THAT(Run(unsubscribe, 1), Names("\"billing\"", "Stop its dispatchers"));
  dispatch.Signal(SIGTERM, 0);
  Run(unsubscribe);
  EXPECT_THAT(Run(unsubscribe, 1), HasSubstr("there is no subscription \"billing\""));
}

TEST_F(CommandTest, PublishRefusesJsonThatSpansLines) {
  for (const char* text : {"[\n  {\"a\": 1}\n]\n", "{\r\n \"a\": 1\r\n}", "ok\n[{\"a\":1},\n{}]"})
    EXPECT_THAT(PublishFile(text, 1), Names("spans several lines", "--input=text"));
  PublishFile("[INFO] up\n[1,2]\n", 0);
  PublishFile("[\n", 0, {"--input=text"});
  EXPECT_EQ(Log(), "[INFO] up|[1,2]|[");
  for (const char* topic : {"--topic=payments", "--topic=orders*"})
    EXPECT_THAT(PublishFile("x", 2, {topic}), Names("one topic"));
}

TEST_F(CommandTest, PublishTakesEventsWithTheirOwnFields) {
  EXPECT_THAT(
      PublishFile(
          R"({"key":7,"payload":{"n": 0.12345678901234567890123,"s":"\"},"},"dedupe_key":"d"}
      {"payload":"twice","dedupe_key":"d","key":null}
      {"topic":"other","headers":{"a":"b:"},"payload":"te\u0078t","dedupe_for":"1h"})",
          0, {"--input=events"}),
      Names("2 events", "1 duplicate"));
  EXPECT_EQ(database.Sql(
                R"(SELECT string_agg(concat_ws(' ', topic, key, headers, payload), '|' ORDER BY id)
                            FROM pgbarge_outbox.event)"),
            R"(orders 7 {"n": 0.12345678901234567890123,"s":"\"},"}|other {"a": "b:"} text)");
  EXPECT_THAT(PublishFile(R"({"payload":1,"kye":2})", 1, {"--input=events"}),
              Names("line 1", "kye"));
  EXPECT_THAT(PublishFile(R"({"id":1})", 1, {"--input=events"}), Names("with a payload"));
}

TEST_F(CommandTest, EveryWayToNameSeveralTopicsGetsThemAll) {
  database.Sql(
      "SELECT pgbarge_outbox.publish(t, t) FROM unnest('{orders,orders.eu,pay_1,payx1}'::text[]) "
      "t");
  std::ofstream(scratch + "/flags") << "--topic=orders*  # the shop's\r\n--topic \"pay_1\" #new\n";
  int number = 0;
  for (const Flags& topics :
       std::vector<Flags>{{"--topic=orders", "--topic=orders.eu", "--topic=pay_1"},
                          {"--topic=orders*, pay_1"},
                          {"--flagfile=" + scratch + "/flags"}}) {
    EXPECT_EQ(Run(Command("dispatch",
                          With(topics, {absl::StrCat("--subscription=s", ++number), "--drain",
                                        "--concurrency=1", "--exec=echo $PGBARGE_EVENT_TOPIC"}))),
              "orders\norders.eu\npay_1\n");
  }
}

TEST_F(CommandTest, ASubscriptionStartsNowAndIsReplayedAndPurged) {
  const auto drain = [&] { return Run(Dispatch({"--drain", "--concurrency=1", "--exec=cat"})); };
  const Client open(database.Uri());
  open.Sql("BEGIN; SELECT pgbarge_outbox.publish('orders', 'a')");
  Publish("b");
  Run(Command("subscribe", {"--subscription=billing", "--topic=orders", "--start=now"}));
  open.Sql("COMMIT");
  const std::string time = database.Sql("SELECT now()");
  Publish("c");
  EXPECT_EQ(drain(), "ac");
  for (const auto& [from, events] :
       std::map<std::string, std::string>{{"2", "bc"}, {time, "c"}, {"oldest", "abc"}}) {
    Run(Command("replay", {"--subscription=billing", "--from=" + from}));
    EXPECT_EQ(drain(), events);
  }
  EXPECT_THAT(Run(Command("replay", {"--subscription=billing", "--from=1/2/27"}), 1),
              Names("1/2/27"));
  Publish("d");
  EXPECT_THAT(Run(Command("purge", {"--older-than=0s"})), Names("purged 3 events"));
  EXPECT_EQ(Log(), "d");
  Run(Command("purge"), 2);
  EXPECT_THAT(Run(Command("purge", {"--subscription=billing"})), Names("purged 1 event"));
  Publish("e");
  EXPECT_EQ(drain(), "e");
}

TEST_F(CommandTest, UninstallLosesNothingUnasked) {
  Publish("x");
  EXPECT_THAT(Run(Command("uninstall"), 1), Names("no subscription", "--force"));
  Run(Dispatch({"--drain"}));
  database.Sql(
      R"(CREATE FUNCTION emit() RETURNS int8 LANGUAGE sql AS $$ SELECT pgbarge_outbox.publish('t', 'x') $$;
                  CREATE VIEW mine AS TABLE pgbarge_outbox.dead)");
  EXPECT_THAT(Run(Command("uninstall"), 1), Names("emit()"));
  EXPECT_THAT(Run(Command("uninstall", {"--force"}), 1), Names("mine"));
  database.Sql("DROP VIEW mine; DROP FUNCTION emit");
  Run(Command("uninstall"));
  EXPECT_EQ(database.Sql("SELECT to_regnamespace('pgbarge_outbox') IS NULL"), "t");
}

TEST_F(CommandTest, WrongUsage) {
  EXPECT_THAT(Run({"outbox"}, 2), AllOf(HasSubstr("outbox redrive"), Not(HasSubstr("cutover"))));
  EXPECT_THAT(Run({"outbox", "send"}, 2), HasSubstr("unknown command \"outbox send\""));
  EXPECT_THAT(Run({"Outbox", "DISPATCH", "--help"}), HasSubstr("--exec=COMMAND"));
  EXPECT_THAT(Run({"outbox", "status"}, 2), Names("--database", "PGBARGE_DATABASE"));
  EXPECT_THAT(Run(Dispatch({"--lease=10"}), 2), Names("--lease", "10s"));
  EXPECT_THAT(Run(Dispatch({"--exec="}), 2), HasSubstr("--exec is empty"));
  EXPECT_THAT(Run(Dispatch({"--database", database.Uri() + "?password=hunter2"}), 1),
              AllOf(HasSubstr("authentication failed"), Not(HasSubstr("hunter2"))));
}

}  // namespace
}  // namespace pgbarge::test::command_test
