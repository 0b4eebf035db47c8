// cdc::Consume(), as an outside program uses it.
#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "lib/cdc/consumer.h"
#include "tests/harness/proxy.h"
#include "tests/harness/replication_fixture.h"

namespace pgbarge::test::consume_test {
namespace {

using ::testing::ElementsAre;
using Code = absl::StatusCode;

// Records each transaction that has changes as a string of their values.
class NotingSink : public cdc::Sink {
 public:
  absl::Status Write(const cdc::Transaction& transaction) override {
    if (on_write) {
      if (absl::Status status = on_write(transaction); !status.ok()) return status;
    }
    EXPECT_GT(transaction.commit_lsn, std::exchange(last_commit_, transaction.commit_lsn));
    std::string note = transaction.is_snapshot ? "snapshot" : "";
    absl::Status status = transaction.changes->ForEach([&](const cdc::Change& change) {
      if (change.kind == cdc::Change::Kind::kMessage) {
        absl::StrAppend(&note, change.message.transactional ? " " : " !", change.message.prefix,
                        ":", change.message.content);
      } else {
        tables.insert(change.table);
      }
      for (const cdc::Value value : change.row()) absl::StrAppend(&note, " ", value.bytes());
      return absl::OkStatus();
    });
    if (!note.empty()) notes.push_back(note);
    count = notes.size();
    return status;
  }

  absl::StatusOr<Lsn> Flush(Lsn position) override {
    if (!withholds) stored = position;
    return stored;
  }

  std::function<absl::Status(const cdc::Transaction&)> on_write;
  std::atomic<bool> withholds = false;
  std::atomic<size_t> count = 0;
  std::vector<std::string> notes;
  std::set<const cdc::Table*> tables;
  Lsn stored;

 private:
  Lsn last_commit_;
};

// Consume() on a thread of its own.
class Running {
 public:
  Running(const cdc::ConsumeOptions& options, cdc::Sink& sink)
      : thread_([this, options, &sink](const std::stop_token& stop) {
          outcome_.set_value(cdc::Consume(options, sink, stop));
        }) {}

  absl::Status Stop() {
    thread_.request_stop();
    return Wait();
  }
  absl::Status Wait() { return outcome_.get_future().get(); }

 private:
  std::promise<absl::Status> outcome_;
  std::jthread thread_;
};

class ConsumeTest : public ::testing::Test {
 protected:
  ConsumeTest() { source_.Sql("CREATE TABLE t (id int PRIMARY KEY)"); }

  std::vector<std::string> Drain() {
    NotingSink sink;
    Must(cdc::Consume(options_, sink));
    stored_ = sink.stored;
    return sink.notes;
  }
  absl::Status Failure() {
    NotingSink sink;
    return cdc::Consume(options_, sink);
  }
  Lsn Confirmed() {
    return Must(Lsn::Parse(
        source_.Sql("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE NOT temporary")));
  }

  Database source_{SourceCluster()};
  cdc::ConsumeOptions options_ = {.source = source_.Uri(), .end = cdc::Now()};
  Lsn stored_;
};

TEST_F(ConsumeTest, ResumesFromAStoredPositionThatTheSlotIsBehind) {
  Drain();
  source_.Sql("INSERT INTO t VALUES (1)");
  options_.start = source_.WalPosition();
  source_.Sql("INSERT INTO t VALUES (2)");
  EXPECT_THAT(Drain(), ElementsAre(" 2"));
}

TEST_F(ConsumeTest, RefusesAPositionThatItCannotGoOnFrom) {
  options_.start = source_.WalPosition();
  EXPECT_THAT(Failure(), StatusIs(Code::kFailedPrecondition, "the source has no slot"));
  const auto early = std::exchange(options_.start, Lsn());
  Drain();
  options_.start = early;
  EXPECT_THAT(Failure(), StatusIs(Code::kFailedPrecondition, "in between are gone"));
  options_.start = Must(Lsn::Parse("FF/0"));
  EXPECT_THAT(Failure(), StatusIs(Code::kFailedPrecondition, "WAL ends at"));
}

TEST_F(ConsumeTest, ASnapshotAndTheChangesMeetExactlyUnderLoad) {
  std::jthread writer([&](const std::stop_token& stop) {
    pg::Connection connection = source_.Connect();
    for (int id = 1; !stop.stop_requested(); ++id)
      Must(connection.Run(absl::StrFormat("INSERT INTO t VALUES (%d)", id)));
  });
  source_.WaitForRow("SELECT FROM t");
  options_.end = cdc::Never();
  for (const cdc::Snapshot snapshot : {cdc::Snapshot::kIfNoSlot, cdc::Snapshot::kIfNoStart}) {
    options_.snapshot = snapshot;
    NotingSink sink;
    Running running(options_, sink);
    WaitUntil("changes follow", [&] { return sink.count > 50; });
    ASSERT_OK(running.Stop());
    auto id = std::count(sink.notes[0].begin(), sink.notes[0].end(), ' ');
    EXPECT_THAT(sink.notes[0], ::testing::StartsWith("snapshot "));
    for (size_t i = 1; i < sink.notes.size(); ++i)
      ASSERT_EQ(sink.notes[i], absl::StrCat(" ", ++id));
    EXPECT_EQ(sink.tables.size(), 1);
  }
}

TEST_F(ConsumeTest, ASnapshotIsTakenUntilTheSinkHasAPosition) {
  source_.Sql("INSERT INTO t VALUES (1)");
  options_.snapshot = cdc::Snapshot::kIfNoStart;
  NotingSink failing;
  failing.on_write = [](const cdc::Transaction& /*snapshot*/) {
    return absl::UnavailableError("mine");
  };
  EXPECT_EQ(cdc::Consume(options_, failing), absl::UnavailableError("mine"));
  source_.Sql("INSERT INTO t VALUES (2)");
  EXPECT_THAT(Drain(), ElementsAre("snapshot 1 2"));
  options_.start = stored_;
  source_.Sql("INSERT INTO t VALUES (3)");
  EXPECT_THAT(Drain(), ElementsAre(" 3"));
}

TEST_F(ConsumeTest, ASnapshotShowsWhatThePublicationWouldSend) {
  const bool filters = source_.Connect().server_version() >= 150000;
  source_.Sql(absl::StrCat(R"(
      CREATE TABLE p (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED) PARTITION BY HASH (id);
      CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 1, REMAINDER 0);
      ALTER TABLE t ADD secret int; CREATE TABLE child () INHERITS (t); CREATE TABLE nothing ();
      INSERT INTO p VALUES (7); INSERT INTO t VALUES (1, 0), (2, 0); INSERT INTO child VALUES (3, 0);
      INSERT INTO nothing DEFAULT VALUES;
      CREATE PUBLICATION mine FOR TABLE p, nothing, ONLY t )",
                           filters ? "(id) WHERE (id > 1)" : "",
                           " WITH (publish_via_partition_root)"));
  options_.publication = "mine";
  options_.snapshot = cdc::Snapshot::kIfNoSlot;
  options_.end = cdc::Never();
  NotingSink sink;
  Running running(options_, sink);
  WaitUntil("the snapshot comes", [&] { return sink.count == 1; });
  source_.Sql("BEGIN; INSERT INTO p VALUES (8); INSERT INTO t VALUES (4, 0); COMMIT");
  WaitUntil("the changes come", [&] { return sink.count == 2; });
  ASSERT_OK(running.Stop());
  EXPECT_THAT(sink.notes, ElementsAre(filters ? "snapshot 7 2" : "snapshot 7 1 0 2 0",
                                      filters ? " 8 4" : " 8 4 0"));
  EXPECT_EQ(sink.tables.size(), 3);
}

TEST_F(ConsumeTest, ASnapshotHasEverySchemaThatIsPublished) {
  source_.Sql(
      R"(CREATE SCHEMA pgbarge; CREATE TABLE pgbarge.t AS SELECT 1; CREATE PUBLICATION pgbarge FOR ALL TABLES)");
  options_.snapshot = cdc::Snapshot::kIfNoSlot;
  EXPECT_THAT(Drain(), ElementsAre("snapshot 1"));
}

TEST_F(ConsumeTest, FailsIfThePublicationGoesDuringTheSnapshot) {
  options_.snapshot = cdc::Snapshot::kIfNoSlot;
  NotingSink sink;
  sink.on_write = [&](const cdc::Transaction& /*snapshot*/) {
    return source_.Connect().Run("DROP PUBLICATION pgbarge");
  };
  EXPECT_THAT(cdc::Consume(options_, sink),
              StatusIs(Code::kFailedPrecondition, "was altered or dropped"));
}

TEST_F(ConsumeTest, ASnapshotOfATableThatIsRewrittenFails) {
  source_.Sql("INSERT INTO t VALUES (1)");
  options_.snapshot = cdc::Snapshot::kIfNoSlot;
  NotingSink sink;
  sink.on_write = [&](const cdc::Transaction& /*snapshot*/) {
    return source_.Connect().Run("ALTER TABLE t ALTER id TYPE int8");
  };
  EXPECT_THAT(cdc::Consume(options_, sink), StatusIs(Code::kAborted, "public.t"));
  EXPECT_THAT(Drain(), ElementsAre("snapshot 1"));
}

TEST_F(ConsumeTest, MessagesComeInOrderAndOnlyOnRequest) {
  Drain();
  const char* const script = R"(
      BEGIN; SELECT pg_logical_emit_message(true, 'a', 'kept');
      SAVEPOINT s; SELECT pg_logical_emit_message(true, 'a', 'undone');
      INSERT INTO t SELECT generate_series(100, 30000); SELECT pg_logical_emit_message(false, 'b', 'now');
      ROLLBACK TO s; TRUNCATE t; ROLLBACK TO s; INSERT INTO t SELECT count(*) FROM t; COMMIT)";
  source_.Sql(script);
  EXPECT_THAT(Drain(), ElementsAre(" 0"));
  options_.messages = true;
  source_.Sql(script);
  EXPECT_THAT(Drain(), ElementsAre(" !b:now", " a:kept 1"));
  EXPECT_THAT(Drain(), ElementsAre());
}

TEST_F(ConsumeTest, AnEndInsideAMessageDoesNotLoseIt) {
  options_.messages = true;
  Drain();
  const Lsn end = Must(Lsn::Parse(source_.Sql("SELECT pg_logical_emit_message(false, 'a', 'b')")));
  options_.end = Lsn(end.value() - 8);
  EXPECT_THAT(Drain(), ElementsAre());
  options_.end = end;
  EXPECT_THAT(Drain(), ElementsAre(" !a:b"));
  EXPECT_THAT(Drain(), ElementsAre());
}

TEST_F(ConsumeTest, ReconnectsWithoutRepeatingOrConfirmingWhatIsNotDurable) {
  Drain();
  const Lsn confirmed = Confirmed();
  Proxy proxy(source_);
  NotingSink sink;
  sink.withholds = true;
  Running running({.source = proxy.Uri(), .network_timeout = absl::Seconds(2)}, sink);
  size_t id = 0;
  const auto insert = [&] {
    source_.Sql(absl::StrFormat("INSERT INTO t VALUES (%d)", ++id));
    WaitUntil("the row comes", [&] { return sink.count >= id; });
  };
  insert();
  proxy.Inject(Proxy::Fault::kCut);
  insert();
  proxy.Inject(Proxy::Fault::kBlackHole);
  insert();
  source_.Restart(StopMode::kCrash);
  insert();
  source_.WaitForRow("SELECT FROM pg_stat_replication WHERE reply_time > backend_start + '0.5s'");
  EXPECT_LE(Confirmed(), confirmed);
  sink.withholds = false;
  ASSERT_OK(running.Stop());
  EXPECT_THAT(sink.notes, ElementsAre(" 1", " 2", " 3", " 4"));
  EXPECT_EQ(sink.tables.size(), 1);
  EXPECT_THAT(Drain(), ElementsAre());
}

TEST_F(ConsumeTest, NeverMakesANewSlotOnReconnecting) {
  source_.Sql("CREATE PUBLICATION pgbarge FOR TABLE t");
  Proxy proxy(source_);
  NotingSink sink;
  Running running({.source = proxy.Uri()}, sink);
  source_.WaitForRow("SELECT FROM pg_stat_replication WHERE state = 'streaming'");
  proxy.SetStalled(true);
  source_.Sql(
      "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_replication; SELECT "
      "pg_drop_replication_slot('pgbarge')");
  proxy.SetStalled(false);
  EXPECT_THAT(running.Wait(), StatusIs(Code::kFailedPrecondition, "changes may have been missed"));
}

TEST_F(ConsumeTest, StopsAtAChangeOfThePublicationThatHidesRows) {
  source_.Sql("CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE v (id int PRIMARY KEY)");
  for (const auto& [change, message] :
       {std::pair("DROP TABLE u", "public.u is no longer in publication"),
        {"DROP TABLE v; ALTER PUBLICATION pgbarge ADD TABLE v", "was put back"},
        {"SET (publish = 'insert')", "was altered"}}) {
    NotingSink sink;
    options_.accept_publication = true;
    Drain();
    Running running({.source = source_.Uri()}, sink);
    source_.Sql("INSERT INTO t SELECT count(*) FROM t");
    WaitUntil("the row comes", [&] { return sink.count > 0; });
    source_.Sql(absl::StrCat("BEGIN; ALTER PUBLICATION pgbarge ", change, "; COMMIT"));
    EXPECT_THAT(running.Wait(), StatusIs(Code::kFailedPrecondition, message));
  }
}

TEST_F(ConsumeTest, GoesOnWhenATableIsAddedOrDropped) {
  source_.Sql("CREATE TABLE dropped (id int PRIMARY KEY)");
  options_.ddl = cdc::Ddl::kOff;
  Drain();
  source_.Sql("INSERT INTO t VALUES (1)");
  NotingSink sink;
  sink.on_write = [&](const cdc::Transaction& /*transaction*/) {
    source_.Sql(R"(DROP TABLE dropped; CREATE TABLE added (id int PRIMARY KEY);
                   DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY);
                   ALTER PUBLICATION pgbarge ADD TABLE added, t)");
    return absl::OkStatus();
  };
  EXPECT_OK(cdc::Consume(options_, sink));
  EXPECT_THAT(sink.notes, ElementsAre(" 1"));
}

TEST(ConsumeFailoverTest, RefusesATimelineThatForkedBeforeWhatTheSinkHas) {
  const auto cluster = NewSourceCluster();
  Database source(*cluster);
  source.Sql("CREATE TABLE t (id int PRIMARY KEY)");
  NotingSink sink;
  Must(cdc::Consume({.source = source.Uri(), .end = cdc::Now()}, sink));
  source.Restart(StopMode::kFast, "cp -a data backup");
  Proxy proxy(source);
  Running running({.source = proxy.Uri()}, sink);
  source.Sql("INSERT INTO t SELECT generate_series(1, 100)");
  WaitUntil("the rows come", [&] { return sink.count > 0; });

  proxy.SetStalled(true);
  source.Restart(StopMode::kCrash, "rm -r data; mv backup data; touch data/standby.signal");
  source.Sql("SELECT pg_promote(); INSERT INTO t SELECT generate_series(1, 5000)");
  proxy.SetStalled(false);
  EXPECT_THAT(running.Wait(), StatusIs(Code::kFailedPrecondition, "timeline 2 forked at"));
  EXPECT_EQ(sink.count, 1);
}

TEST_F(ConsumeTest, RefusesAnotherDatabaseAtTheSameAddress) {
  Drain();
  Proxy proxy(source_);
  NotingSink sink;
  Running running({.source = proxy.Uri()}, sink);
  source_.Sql("INSERT INTO t VALUES (1)");
  WaitUntil("the row comes", [&] { return sink.count > 0; });
  proxy.SetStalled(true);
  const std::string name = source_.Sql("SELECT current_database()");
  pg::Connection admin = Must(pg::Connection::Open({.connection_string = SourceCluster().Uri()}));
  WaitUntil("the database to go", [&] {
    Must(admin.Run("SELECT pg_terminate_backend(pid) FROM pg_stat_replication"));
    return admin.Run("DROP DATABASE " + name + " (FORCE)").ok();
  });
  Must(admin.Run("CREATE DATABASE " + name));
  proxy.SetStalled(false);
  EXPECT_THAT(running.Wait(), StatusIs(Code::kFailedPrecondition, "another database or cluster"));
}

TEST_F(ConsumeTest, ADamagedSpillFileIsReadAgainAndNoRowComesTwice) {
  source_.Sql("ALTER TABLE t ADD filler text");
  Drain();
  source_.Sql(R"(INSERT INTO t VALUES (0);
                 INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 100000) g)");
  const std::string all_read = "SELECT FROM pg_stat_replication WHERE write_lsn >= '" +
                               source_.Sql("SELECT pg_current_wal_flush_lsn()") + "'";
  NotingSink sink;
  int writes = 0;
  sink.on_write = [&](const cdc::Transaction& /*transaction*/) {
    if (++writes > 1) return absl::OkStatus();
    source_.WaitForRow(all_read);
    EXPECT_TRUE(DamageSpillFiles(getpid()));
    return absl::OkStatus();
  };
  Running running({.source = source_.Uri(), .memory_limit = 1 << 20, .catch_up = false}, sink);
  WaitUntil("both transactions come", [&] { return sink.count == 2; });
  ASSERT_OK(running.Stop());
  EXPECT_EQ(writes, 2);
  EXPECT_EQ(std::count(sink.notes[1].begin(), sink.notes[1].end(), ' '), 200000);
}

TEST_F(ConsumeTest, FallsBackToTextForAValueWithoutABinaryForm) {
  source_.Sql("ALTER TABLE t ADD acl aclitem[]");
  options_.binary = true;
  Drain();
  source_.Sql("INSERT INTO t VALUES (1, '{=r/postgres}')");
  EXPECT_THAT(Drain(), ElementsAre(" 1 {=r/postgres}"));
}

}  // namespace
}  // namespace pgbarge::test::consume_test
