// pgbarge stream: set-up, resuming, and readers that are slow or go away.
#include "tests/harness/json_stream.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "lib/base/byte_size.h"

namespace pgbarge::test::json_stream_test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Puts a pipe where the stream's file would be, and reads it on request.
class Reader {
 public:
  explicit Reader(const JsonStream& stream) {
    std::filesystem::remove(stream.path());
    EXPECT_EQ(mkfifo(stream.path().c_str(), 0600), 0);
    pipe_ = FileDescriptor(open(stream.path().c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  }

  void WaitForUnread(int bytes) const {
    WaitUntil("the pipe fills", [&] {
      int unread = 0;
      return ioctl(pipe_.get(), FIONREAD, &unread) == 0 && unread >= bytes;
    });
  }

  // Returns the number of lines up to the end of the output.
  int64_t CountLines() const {
    fcntl(pipe_.get(), F_SETFL, 0);
    std::array<char, 65536> buffer;
    int64_t lines = 0;
    for (ssize_t size = 0; (size = read(pipe_.get(), buffer.data(), buffer.size())) > 0;) {
      lines += std::count(buffer.begin(), buffer.begin() + size, '\n');
    }
    return lines;
  }

  void Close() { pipe_ = FileDescriptor(); }

 private:
  FileDescriptor pipe_;
};

class JsonStreamTest : public ReplicationTest {
 protected:
  JsonStreamTest() { source.Sql("CREATE TABLE t (id int PRIMARY KEY, v text)"); }

  void Insert(int first, int last) {
    source.Sql(absl::StrFormat(
        "INSERT INTO t SELECT g, repeat('v', 200) FROM generate_series(%d, %d) g", first, last));
  }
  std::string Drop() const { return Program({"drop", "--source=" + source.Uri()}).Wait(0); }

  JsonStream stream_{source};
};

TEST_F(JsonStreamTest, WritesEachTransactionOnceAcrossCleanRuns) {
  EXPECT_THAT(stream_.Drain(), IsEmpty());
  source.Sql(R"(INSERT INTO t VALUES (1); CREATE TABLE unpublished (id int);
      BEGIN; UPDATE t SET v = 'a'; SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s; COMMIT)");
  const Lsn middle = source.WalPosition();
  source.Sql("DELETE FROM t");
  const Lines lines = stream_.Drain({"--endpos=" + middle.ToString()});
  ASSERT_EQ(Actions(lines), "BICBUC");
  EXPECT_LT(Must(Lsn::Parse(lines[2]["lsn"].get<std::string>())),
            Must(Lsn::Parse(lines[5]["lsn"].get<std::string>())));
  EXPECT_EQ(Actions(stream_.Drain()), "BDC");
  EXPECT_THAT(stream_.Drain(), IsEmpty());
}

TEST_F(JsonStreamTest, ConfirmsAtASignal) {
  const auto program = stream_.Start();
  program->WaitForOutput("reading slot");
  Insert(1, 1);
  WaitUntil("the commit is written",
            [&] { return absl::StrContains(stream_.Text(), R"("action":"C")"); });
  program->Signal(SIGTERM, 0);
  EXPECT_THAT(stream_.Drain(), IsEmpty());
}

TEST_F(JsonStreamTest, RefusesWhenItsSlotIsGone) {
  stream_.Drain();
  source.Sql("SELECT pg_drop_replication_slot('pgbarge')");
  EXPECT_THAT(stream_.Refusal(),
              Names("slot \"pgbarge\" no longer exists", "missed", "pgbarge drop"));
  EXPECT_THAT(stream_.Refusal({"--snapshot"}), HasSubstr("no longer exists"));
  Drop();
  EXPECT_THAT(stream_.Drain(), IsEmpty());
}

TEST_F(JsonStreamTest, ResumesAFirstStartThatWasKilledBeforeItsSlot) {
  pg::Connection writer = source.Connect();
  Must(writer.Run("BEGIN; SELECT pg_current_xact_id()"));
  const auto program = stream_.Start();
  source.WaitForRow("SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid'");
  program->Signal(SIGKILL, 128 + SIGKILL);
  source.WaitForRow("SELECT WHERE NOT EXISTS (SELECT FROM pg_replication_slots)");
  Must(writer.Run("COMMIT"));
  stream_.Drain();
  Insert(1, 1);
  EXPECT_EQ(Actions(stream_.Drain()), "BIC");
}

TEST_F(JsonStreamTest, AReplicationAndAStreamNeverShareASlot) {
  CatchUp();
  EXPECT_THAT(stream_.Refusal(), Names("is that of a replication", "--slot"));
  stream_.Drain({"--slot=json", "--publication=pgbarge"});
  EXPECT_THAT(CatchUp({"--slot=json"}, 1), HasSubstr("is that of pgbarge stream"));
  Command("drop");
  Insert(1, 1);
  EXPECT_EQ(Actions(stream_.Drain({"--slot=json"})), "BIC");
}

TEST_F(JsonStreamTest, RefusesASecondProcess) {
  const auto first = stream_.Start();
  first->WaitForOutput("reading slot");
  EXPECT_THAT(stream_.Refusal(), HasSubstr("another pgbarge process is using slot"));
  first->ExpectRunning();
}

TEST_F(JsonStreamTest, KeylessTablesAreRefusedOrMadeFullUntilDrop) {
  source.Sql("CREATE TABLE bare (v int); INSERT INTO bare VALUES (1)");
  const std::string untouched = Traces();
  EXPECT_THAT(stream_.Refusal(), Names("public.bare", "--keyless=full"));
  EXPECT_EQ(Traces(), untouched);
  stream_.Drain({"--keyless=full"});
  source.Sql("DELETE FROM bare");
  EXPECT_EQ(stream_.Drain().at(1)["identity"][0]["value"], 1);
  EXPECT_THAT(Drop(), Not(HasSubstr("--target")));
  EXPECT_EQ(source.Sql("SELECT relreplident FROM pg_class WHERE relname = 'bare'"), "d");
  EXPECT_EQ(Traces(), untouched);
}

TEST_F(JsonStreamTest, TheFirstStartSelectsTheTables) {
  source.Sql(
      "CREATE TABLE other (id int PRIMARY KEY); CREATE UNLOGGED TABLE t_late (id int PRIMARY KEY)");
  EXPECT_THAT(stream_.Refusal({"--tables=typo"}), HasSubstr("typo matches no table"));
  stream_.Drain({"--tables=T*", "--publication=Mine", "--create-publication"});
  source.Sql("INSERT INTO other VALUES (1); INSERT INTO t VALUES (1)");
  EXPECT_THAT(stream_.Refusal({"--tables=other"}), HasSubstr("was set up with --tables='T*'"));
  EXPECT_THAT(stream_.Refusal({"--publication=yours"}),
              HasSubstr("goes with publication \"Mine\""));
  EXPECT_EQ(Actions(stream_.Drain()), "BIC");

  source.Sql(
      "INSERT INTO t_late VALUES (1); ALTER TABLE t_late SET LOGGED; CREATE TABLE another AS "
      "SELECT 1");
  EXPECT_EQ(Actions(stream_.Drain()), "BTIC");
}

TEST_F(JsonStreamTest, AnInterruptedFirstStartKeepsItsSelection) {
  source.Sql("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)");
  Insert(1, 1);
  Reader reader(stream_);
  const auto program = stream_.Start({"--snapshot", "--exclude-tables=other"});
  reader.WaitForUnread(1);
  reader.Close();
  program->Wait(1);
  EXPECT_EQ(Actions(stream_.Drain({"--snapshot"})), "BIC");
}

TEST_F(JsonStreamTest, AnIdentityIsRestoredByTheLastDropEvenAfterAnInterruption) {
  source.Sql("CREATE TABLE bare (v int)");
  stream_.Drain({"--keyless=full", "--slot=first"});
  stream_.Drain();
  EXPECT_THAT(Program({"drop", "--source=" + source.Uri(), "--slot=first"}).Wait(0),
              HasSubstr("kept REPLICA IDENTITY FULL"));
  pg::Connection reader = source.Connect();
  Must(reader.Run("BEGIN; TABLE bare"));
  Program drop({"drop", "--source=" + source.Uri()});
  drop.WaitForOutput("holds a lock");
  drop.Signal(SIGINT, 0);
  Must(reader.Run("COMMIT"));
  EXPECT_THAT(Drop(), HasSubstr("restored the replica identity"));
}

TEST_F(JsonStreamTest, ResumesWhileATableIsLocked) {
  source.Sql("CREATE TABLE locked (id int PRIMARY KEY)");
  stream_.Drain();
  Insert(1, 1);
  pg::Connection locker = source.Connect();
  Must(locker.Run("BEGIN; LOCK locked"));
  EXPECT_EQ(Actions(stream_.Drain()), "BIC");
}

TEST_F(JsonStreamTest, NeverWritesAnEmptyIdentity) {
  source.Sql(R"(CREATE TABLE p (id int) PARTITION BY LIST (id);
      CREATE TABLE keyed PARTITION OF p (PRIMARY KEY (id)) FOR VALUES IN (2); INSERT INTO p VALUES (2);
      CREATE PUBLICATION pgbarge FOR TABLE p WITH (publish_via_partition_root))");
  EXPECT_THAT(stream_.Start({"--endpos=now"})->Wait(0), HasSubstr("publish_via_partition_root"));
  source.Sql("UPDATE keyed SET id = 2");
  EXPECT_THAT(stream_.Refusal(), HasSubstr("\"public.p\" without its key"));
}

TEST(JsonStreamEncodingTest, TextIsUtf8WhateverTheDatabaseHolds) {
  for (const auto& [encoding, text] :
       {std::pair("LATIN1", "café"), std::pair("SQL_ASCII", "caf\uEFE9")}) {
    Database source(SourceCluster(),
                    absl::StrFormat("ENCODING '%s' LOCALE 'C' TEMPLATE template0", encoding));
    const JsonStream stream(source);
    source.Sql(
        R"(CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, E'caf\xe9'))");
    EXPECT_EQ(stream.Drain({"--snapshot"}).at(1)["columns"][1]["value"], text);
    source.Sql("UPDATE t SET id = 2");
    EXPECT_EQ(stream.Drain().at(1)["columns"][1]["value"], text);
  }
}

TEST_F(JsonStreamTest, AStopLetsTheReaderFinishATransaction) {
  stream_.Drain();
  Insert(1, 2000);
  const Reader reader(stream_);
  const auto program = stream_.Start();
  reader.WaitForUnread(1);
  program->Send(SIGTERM);
  EXPECT_EQ(reader.CountLines(), 2002);
  program->Wait(0);
  EXPECT_THAT(stream_.Drain(), IsEmpty());
}

TEST_F(JsonStreamTest, WrongFlagsChangeNothing) {
  const std::string untouched = Traces();
  for (const char* flag : {"--slot=Bad", "--memory-limit=5", "--network-timeout=1s",
                           "--endpos=soon", "--tables=", "--target=x"}) {
    EXPECT_THAT(stream_.Refusal({flag}, 2), HasSubstr(std::string(flag).substr(0, 6)));
  }
  EXPECT_THAT(stream_.Refusal({"--spill-dir=/nonexistent"}), HasSubstr("/nonexistent"));
  EXPECT_EQ(Traces(), untouched);
}

TEST_F(JsonStreamTest, SnapshotComesOnce) {
  Insert(1, 2);
  const Lines lines = stream_.Drain({"--snapshot"});
  ASSERT_EQ(Actions(lines), "BIIC");
  EXPECT_EQ(lines.front()["snapshot"], true);
  Insert(3, 3);
  EXPECT_EQ(Actions(stream_.Drain({"--snapshot"})), "BIC");
}

TEST_F(JsonStreamTest, SnapshotIsRepeatedUntilItIsRead) {
  Insert(1, 5000);
  for (const int signal : {SIGKILL, SIGTERM}) {
    const Reader reader(stream_);
    const auto program = stream_.Start({"--snapshot"});
    reader.WaitForUnread(1);
    program->Signal(signal, signal == SIGKILL ? 128 + SIGKILL : 0);
  }
  const Reader reader(stream_);
  const auto program = stream_.Start({"--endpos=now"});
  reader.WaitForUnread(1);
  Insert(5001, 5001);
  EXPECT_EQ(reader.CountLines(), 5002);
  program->Wait(0);
  EXPECT_EQ(Actions(stream_.Drain({"--snapshot"})), "BIC");
}

TEST_F(JsonStreamTest, WhatIsLeftInAClosedPipeComesAgain) {
  stream_.Drain();
  Insert(1, 3);
  const Lsn written = source.WalPosition();
  Reader reader(stream_);
  const auto program = stream_.Start();
  reader.WaitForUnread(1);
  // By then it has had time to confirm, if it were going to.
  source.WaitForRow(
      absl::StrFormat("SELECT FROM pg_stat_replication WHERE write_lsn >= '%s' AND reply_time > "
                      "backend_start + '2s'",
                      written.ToString()));
  reader.Close();
  EXPECT_THAT(program->Wait(1), Names("could not write", "Broken pipe"));
  EXPECT_EQ(Actions(stream_.Drain()), "BIIIC");
}

TEST_F(JsonStreamTest, ASlowReaderKeepsMemoryBounded) {
  stream_.Drain();
  for (int first = 0; first < 400'000; first += 100'000) Insert(first + 1, first + 100'000);
  const Lsn end = source.WalPosition();
  const Reader reader(stream_);
  const auto program = stream_.Start({"--endpos=now", "--memory-limit=2MB", "--catch-up=false"});
  source.WaitForRow(
      absl::StrFormat("SELECT FROM pg_stat_replication WHERE write_lsn >= '%s'", end.ToString()));
  EXPECT_EQ(reader.CountLines(), 400'008);
  program->Wait(0);
  program->ExpectPeakMemoryBelow(48 * kMiB);
  EXPECT_THAT(stream_.Drain(), IsEmpty());
}

TEST_F(JsonStreamTest, AFullDiskLosesNothingAndSpoilsOnlyOneLine) {
  const auto program = stream_.Start();
  program->WaitForOutput("reading slot");
  program->LimitFileSize(20'000);
  Insert(1, 100);
  EXPECT_THAT(program->Wait(1), HasSubstr("could not write"));
  stream_.Start({"--endpos=now"})->Wait(0);
  EXPECT_EQ(ParseLines(stream_.Text().substr(20'000)).size(), 102);
  EXPECT_THAT(stream_.Text().substr(19'999, 2), HasSubstr("\n"));
}

}  // namespace
}  // namespace pgbarge::test::json_stream_test
